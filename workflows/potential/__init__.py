"""Fitting an interatomic potential to SIESTA, with LAMMPS to find the frames."""

from pathlib import Path

SHIPPED = Path(__file__).parent / "shipped"
