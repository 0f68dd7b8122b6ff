# The loop in small: a quick potential for a sheet of 12 carbon atoms, in a minimal basis.
name: demo-potential
spec:
  _tasks: [{_fw_name: '{{orchestrator.tasks.Plan}}'}]
  _add_launchpad_and_fw_id: true
  _priority: 10
  kind: potential
  parameters:
    name: demo-potential
    structures: workflows/examples/graphene-cell.extxyz
    min_atoms: 12
    temperature_k: [300, 900]
    budget_core_hours: 0.015
    test_frames: 4
    size: fast
    dft: {basis: sz, mesh_cutoff_ry: 50, kpoint_length: 12}
    checks: {hot_runs: 2, hot_ps: 2}
