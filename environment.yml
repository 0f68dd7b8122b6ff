# The programs that hexworks drives. `make env` adds the Python packages of setup.cfg.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - lammps=2024.08.29=cpu*nompi*
  - openkim-models=2021.01.28
  - siesta=5.4.2=nompi*
  - mongodb=8.3
  - openmpi=5.0
  - mpi4py=4.1.2
  - numpy=2.4.6
