# Jobs that only wait, then Reduce and Train: for trying out a cluster.
name: selftest
spec:
  _tasks: [{_fw_name: '{{orchestrator.tasks.Plan}}'}]
  _add_launchpad_and_fw_id: true
  _priority: 10
  kind: selftest
  parameters:
    name: selftest
    jobs: 20
    seconds: 1
