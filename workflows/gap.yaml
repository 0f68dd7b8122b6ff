# The recommended gap study, which makes the shipped model. It learns from rectangular domains
# on two sizes, within one core-hour, and is tested on other flakes, sizes and shapes.
name: gap
spec:
  _tasks: [{_fw_name: '{{orchestrator.tasks.Plan}}'}]
  _add_launchpad_and_fw_id: true
  _priority: 10
  kind: gap
  parameters:
    name: gap
    flakes:
      train: {count: 40, rows: 5, columns: 4, spread: true}
      train_large: {count: 9, rows: 9, columns: 7, spread: true}
      test: {count: 40, rows: 9, columns: 7, spread: true}
      test_round: {count: 6, rows: 7, columns: 5, domains: round}
      test_multiple: {count: 6, rows: 7, columns: 4, domains: multiple}
    active:
      rounds: 3
      batch: 12
      budget_core_hours: 1.0
      target_mae_ev: 0.004
