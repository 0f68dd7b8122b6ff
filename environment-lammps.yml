# conda-forge's LAMMPS brings an older Python with it, so it has an environment of its own.
# Its version is part of every job's id, those of the shipped results included.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - lammps=2024.08.29=cpu*nompi*
  - openkim-models=2021.01.28
