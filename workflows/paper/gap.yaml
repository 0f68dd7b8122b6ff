# Nemnes et al., J. Nanomaterials 2019, 6960787, at full size: 900 C166H34 flakes, and 2,000 starts of each network.
name: paper-gap
spec:
  _tasks: [{_fw_name: '{{orchestrator.tasks.Plan}}'}]
  _add_launchpad_and_fw_id: true
  _priority: 10
  kind: gap
  parameters:
    name: paper-gap
    flakes:
      train: {count: 800, rows: 9, columns: 7, domains: chains}
      test: {count: 100, rows: 9, columns: 7, domains: chains}
    random_split: true
    networks: {starts: 2000, hidden: [25, 50, 75, 100, 125, 150, 175, 200]}
