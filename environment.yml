# Python, and the programs that hexworks drives. `make env` adds environment-lammps.yml and the packages of setup.cfg.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - pip
  - siesta=5.4.2=nompi*
  - mongodb=8.3
  - openmpi=5.0
