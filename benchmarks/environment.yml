# The peers that `make bench` installs. hexworks itself needs neither. executorlib does not yet allow Python 3.15.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - executorlib[cache]==1.11.0
      - parsl==2026.12.14
