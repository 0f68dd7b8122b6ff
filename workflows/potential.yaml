# A potential for graphene and its three commonest defects. It makes the one that `hexworks predict forces` uses.
# For your own material, change `structures`, the ranges and `dft`.
name: potential
spec:
  _tasks: [{_fw_name: '{{orchestrator.tasks.Plan}}'}]
  _add_launchpad_and_fw_id: true
  _priority: 10
  kind: potential
  parameters:
    name: potential
    structures: workflows/examples/graphene.extxyz
    temperature_k: [300, 1500]
    strain: [-0.01, 0.02]
    budget_core_hours: 0.9
    test_frames: 16
    dft: {mesh_cutoff_ry: 75}
