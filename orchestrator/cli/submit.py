import shutil

from orchestrator.cli.add import add_checked
from orchestrator.cli.common import CampaignFile, Overrides, conclude
from orchestrator.errors import InputError
lazy from orchestrator.host.workspace import Workspace
lazy from orchestrator.launch.submit import Chain, script
lazy from orchestrator.lifecycle import campaign_file, definition
lazy from orchestrator.results.estimate import estimate
lazy from orchestrator.store.server import give_back


def leave_to_slurm(workspace: Workspace, script: str, name: str) -> None:
    """Queue allocations for a campaign that is running."""
    give_back()  # The first allocation may start at once.
    jobs = ", ".join(Chain(workspace).start(script))
    print(f"{name} is left to SLURM{jobs and f' (jobs {jobs})'}. You can log out; `hexworks status` follows it")


def script_if_submitted(workspace: Workspace) -> str | None:
    """For a command that may give a campaign more to do. Ask first, so that a bad script changes nothing."""
    return script(workspace) if workspace.is_submitted and shutil.which("sbatch") else None


def go_on(workspace: Workspace, script: str | None, name: str, news: str) -> None:
    """Tell the news of a campaign that has work again, and see to it that the work gets done."""
    print(news if script else f"{news}. `hexworks pilot` or `feed` will work on it")
    if script:
        leave_to_slurm(workspace, script, name)


def submit(file: CampaignFile, overrides: Overrides = None) -> None:
    """Add a campaign and leave it to SLURM, with no process left on this node."""
    workspace = Workspace.find()
    loaded, text = campaign_file.load(file, overrides or [], workspace), script(workspace)
    planned = definition.check(loaded)
    with loaded.at_home():
        if reason := estimate(workspace, loaded.kind, loaded.campaign, None, 1)["too_long"]:
            raise InputError(f"{file} cannot finish, because {reason}")
    Chain(workspace).leave_login_node()
    _, store, name = add_checked(loaded, planned)
    if store.campaigns.get(name)["state"] == "running":
        leave_to_slurm(workspace, text, name)
    else:
        conclude(workspace, store, name)
