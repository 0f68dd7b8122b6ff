import os
from typing import Annotated

import typer

from orchestrator.cli.common import CampaignFile, Json, Overrides, print_json
lazy from orchestrator.host.workspace import Workspace
lazy from orchestrator.lifecycle import campaign_file
lazy from orchestrator.results.estimate import estimate
lazy from orchestrator.results.status import duration
lazy from orchestrator.store import Store, database


def plan(
    file: CampaignFile,
    cores: Annotated[int | None, typer.Option(min=1, help="For the wall time; by default this machine's.")] = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Show the jobs, core-hours, disk and wall time that a campaign would take."""
    workspace = Workspace.find()
    loaded = campaign_file.load(file, overrides or [], workspace)
    store = Store.open(workspace, writing=False) if database.exists(workspace) else None
    with loaded.at_home():
        cost = estimate(workspace, loaded.kind, loaded.campaign, store, cores or len(os.sched_getaffinity(0)))
    if as_json:
        return print_json(cost)
    name = loaded.parameters["name"]
    print(f"{name}: {cost['jobs']} jobs, {cost['core_hours']:.3g} core-hours, {cost['disk_gb']:.3g} GB")
    print(f"About {duration(3600 * cost['wall_hours'])} on {cost['cores']} cores, before training.")
    if cost["too_long"]:
        print(f"On SLURM, {cost['too_long']}.")
    if cost["guess"]:
        print("This is a guess: no such job has been timed in this workspace. Run a small campaign first.")
    else:
        print(f"Scaled from {cost['timed_jobs']} jobs that were timed in this workspace.")
    return None
