# A potential for graphene and its three commonest defects. It makes the one that `hexworks predict forces` uses.
# For your own material, change `structures`, the ranges and `dft`, and remove `also_label`.
name: potential
spec:
  _tasks: [{_fw_name: '{{orchestrator.tasks.Plan}}'}]
  _add_launchpad_and_fw_id: true
  _priority: 10
  kind: potential
  parameters:
    name: potential
    structures: workflows/examples/graphene.extxyz
    # AIREBO holds open the vacancies that DFT closes, so that the potential's own runs would never see its frames.
    also_label: workflows/examples/graphene-airebo.extxyz
    temperature_k: [300, 1500]
    strain: [-0.01, 0.02]
    budget_core_hours: 0.85
    test_frames: 16
    dft: {mesh_cutoff_ry: 75}
