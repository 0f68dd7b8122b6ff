"""This machine and site: the workspace, files, processes, MPI and SLURM."""
