# The SLURM allocation that each pilot gets. Set the partition and the account.
_fw_name: '{{orchestrator.qadapter.SlurmAdapter}}'
queue: null
account: null
qos: null
nodes: 1
# The cores to use on each node. Without the second line, SLURM would count hyper-threads.
ntasks_per_node: 4
ntasks_per_core: 1
# GPUs on each node, such as gpu:4.
gres: null
walltime: '04:00:00'
# Seconds before the time limit at which jobs are told to checkpoint.
warning_seconds: 120
# Shell lines that run first, such as `module load lammps siesta`.
pre_rocket: null
# `qlaunch -r` insists on the word "singleshot" here.
rocket_launch: hexworks pilot --singleshot-first
