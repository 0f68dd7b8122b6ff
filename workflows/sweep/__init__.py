"""The user's own inputs, run at every point of a sweep. docs/sweeps.md is the manual."""
