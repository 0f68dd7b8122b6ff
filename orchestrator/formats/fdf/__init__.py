"""SIESTA's input files."""
