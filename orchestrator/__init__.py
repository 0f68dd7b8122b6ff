"""Runs any campaign on FireWorks and MongoDB. `orchestrator.api` is the entry for notebooks."""

FORMAT = 2
"""The version stamped on the database, its documents, run folders, archives and models."""
