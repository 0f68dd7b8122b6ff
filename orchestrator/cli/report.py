from orchestrator.cli.common import Name, Output, connect
lazy from orchestrator.host.files import write_atomically
lazy from orchestrator.results.folder import publish
lazy from orchestrator.steps.report import page


def report(name: Name, output: Output = None) -> None:
    """Write a campaign's report as one HTML file, and print its path."""
    workspace, store = connect(writing=output is None)
    campaign = store.campaigns.get(name)
    if output:
        write_atomically(output, page(workspace, store, campaign))
    else:
        publish(workspace, store, campaign, page(workspace, store, campaign))
    print(output or workspace.results(name) / "report.html")
