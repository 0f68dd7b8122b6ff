"""All that touches FireWorks' collections or private names. setup.cfg pins the versions that its test has seen."""
