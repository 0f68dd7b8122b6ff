# Vacancies from vibration, on tiny sheets: about a minute and a half on two cores.
name: demo-vacancy
spec:
  _tasks: [{_fw_name: '{{orchestrator.tasks.Plan}}'}]
  _add_launchpad_and_fw_id: true
  _priority: 10
  kind: vacancy
  parameters:
    name: demo-vacancy
    sample_ps: 3
    timestep_fs: 3.125
    stretch: false
    sheets:
      train: {count: 32, rows: 22, columns: 11, min_defects: 2, max_defects: 6}
      test: {count: 6, rows: 30, columns: 15, min_defects: 2, max_defects: 8}
    paper: {meshes: [7, 9]}
    detector: {maps: 1000}
