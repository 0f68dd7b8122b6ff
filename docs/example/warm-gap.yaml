name: warm-gap
spec:
  _tasks: [{_fw_name: '{{orchestrator.tasks.Plan}}'}]
  _add_launchpad_and_fw_id: true
  kind: warm_gap.py
  parameters:
    name: warm-gap
    temperatures_k: [300, 900, 600]
