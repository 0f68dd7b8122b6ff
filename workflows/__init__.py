"""The studies, as campaigns, and the files that start them."""

from pathlib import Path

PSEUDOPOTENTIALS = Path(__file__).parent / "pseudos"
"""LDA ones for H, B, C and N."""
FILES = (
    "demo-gap.yaml",
    "demo-potential.yaml",
    "demo-vacancy.yaml",
    "examples/graphene-airebo.extxyz",
    "examples/graphene-cell.extxyz",
    "examples/graphene.extxyz",
    "examples/in.melt",
    "gap.yaml",
    "paper/gap-small.yaml",
    "paper/gap.yaml",
    "paper/vacancy.yaml",
    "potential.yaml",
    "selftest.yaml",
    "vacancy.yaml",
)
"""What `hexworks init` copies. In a checkout this folder also holds the user's own files."""
