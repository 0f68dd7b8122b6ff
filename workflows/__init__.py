"""The studies, as campaigns, and the files that start them."""

FILES = (
    "demo-gap.yaml",
    "demo-vacancy.yaml",
    "examples/graphene.extxyz",
    "examples/in.melt",
    "gap.yaml",
    "paper/gap-small.yaml",
    "paper/gap.yaml",
    "paper/vacancy.yaml",
    "selftest.yaml",
    "vacancy.yaml",
)
"""What `hexworks init` copies. In a checkout this folder also holds the user's own files."""
