# The study of Nemnes et al. on C62H20, where it can cover every one of the 780 rectangular domains.
name: paper-gap-small
spec:
  _tasks: [{_fw_name: '{{orchestrator.tasks.Plan}}'}]
  _add_launchpad_and_fw_id: true
  _priority: 10
  kind: gap
  parameters:
    name: paper-gap-small
    flakes:
      train: {count: 680, rows: 5, columns: 4}
      test: {count: 100, rows: 5, columns: 4}
    networks: {starts: 60, hidden: [25, 100, 200]}
