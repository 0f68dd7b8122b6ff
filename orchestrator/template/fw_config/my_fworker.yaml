# How this site runs things. docs/parameters.md lists every key of `env`.
name: hexworks
category: ''
query: '{}'
env:
  lammps:
    command: lmp
    ranks: 1
  siesta:
    command: siesta
    ranks: 1
