from orchestrator.cli.common import Name, Yes, confirm, connect, size
lazy from orchestrator.lifecycle.removal import Cleaning


def clean(name: Name, yes: Yes = False) -> None:
    """Delete a campaign's trajectories and other bulk files, except those that another campaign uses."""
    cleaning = Cleaning(*connect(), name)
    if not (found := cleaning.preview())["files"]:
        print(f"{name} has no bulk files that can go. Those that are shared or not yet analysed stay")
        return
    print(
        f"This removes {found['files']} bulk files of {found['jobs']} jobs of {name}, and frees {size(found['bytes'])}."
    )
    print("Results, features and models stay. New features that need these files would need the jobs to run again.")
    confirm(yes)
    cleaning.carry_out()
    print("Removed.")
