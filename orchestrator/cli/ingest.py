from pathlib import Path

from orchestrator.cli.common import Name, Timestep, connect
lazy from orchestrator.lifecycle.ingest import ingest as add_runs


def ingest(name: Name, paths: list[Path], timestep_fs: Timestep = 1.0) -> None:
    """Add finished runs made elsewhere to a campaign, or to a new one."""
    workspace, store = connect()
    outcome = add_runs(workspace, store, name, paths, timestep_fs)
    print(f"{outcome['added']} of {len(paths)} runs are new to {name}.")
    for path, differences in outcome["set_apart"].items():
        told = ", ".join(f"{key} is {found}, not {wanted}" for key, (found, wanted) in differences.items())
        print(f"{path} is kept out of training, because its settings differ: {told}")
    if outcome["added"] and len(outcome["set_apart"]) < len(paths):
        print(f"To train on them: hexworks retry {name}{'' if workspace.is_submitted else ' && hexworks pilot'}")
