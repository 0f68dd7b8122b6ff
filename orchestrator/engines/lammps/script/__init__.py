"""Running a LAMMPS script that the user wrote."""
