name: expansion
spec:
  _tasks: [{_fw_name: '{{orchestrator.tasks.Plan}}'}]
  _add_launchpad_and_fw_id: true
  _priority: 10
  kind: sweep
  parameters:
    name: expansion
    vary:
      T: [200..800..200]
      seed: [1, 2]
    steps:
      - input: docs/tutorials/expansion/in.copper
        averages: [v_a, Temp]
    fits:
      - {predict: v_a_mean, using: [T]}
