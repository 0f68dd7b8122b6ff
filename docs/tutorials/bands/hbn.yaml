name: hbn
spec:
  _tasks: [{_fw_name: '{{orchestrator.tasks.Plan}}'}]
  _add_launchpad_and_fw_id: true
  _priority: 10
  kind: sweep
  parameters:
    name: hbn
    steps:
      - input: docs/tutorials/bands/relax.fdf
      - input: docs/tutorials/bands/bands.fdf
        structure: final
