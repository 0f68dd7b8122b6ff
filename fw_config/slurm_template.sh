#!/bin/bash
#SBATCH --job-name=$${job_name}
#SBATCH --partition=$${queue}
#SBATCH --clusters=$${clusters}
#SBATCH --account=$${account}
#SBATCH --qos=$${qos}
#SBATCH --constraint=$${constraint}
#SBATCH --nodes=$${nodes}
#SBATCH --ntasks-per-node=$${ntasks_per_node}
#SBATCH --ntasks-per-core=$${ntasks_per_core}
#SBATCH --gres=$${gres}
#SBATCH --mem=$${mem}
#SBATCH --time=$${walltime}
#SBATCH --signal=B:USR1@$${warning_seconds}
#SBATCH --output=slurm-%j.out
#SBATCH --open-mode=append

# FireWorks fills this file from my_qadapter.yaml, and drops each line that has no value there.
$${enter_workspace}
$${pre_rocket}
# With exec, SLURM's signal goes to the pilot and not to this shell.
exec $${rocket_launch}
