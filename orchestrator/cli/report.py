from __future__ import annotations

from orchestrator.cli.common import Name, Output, connect


def report(name: Name, output: Output = None) -> None:
    """Write a campaign's report as one HTML file, and print its path."""
    from orchestrator.results.report import write

    workspace, store = connect()
    print(write(workspace, store, store.campaigns.get(name), output))
