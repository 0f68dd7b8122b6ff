from orchestrator.cli.common import Name, Yes, confirm, connect, size
lazy from orchestrator.lifecycle.removal import Deletion


def delete(name: Name, yes: Yes = False) -> None:
    """Remove a campaign with its jobs, files and models, except what another campaign uses."""
    deletion = Deletion(*connect(), name)
    found = deletion.preview()
    print(
        f"This removes {name}, with {found['jobs']} jobs ({found['core_seconds'] / 3600:.3g} core-hours) and "
        f"{found['models']} models, and frees {size(found['bytes'])}."
    )
    if found["shared"]:
        print(f"{found['shared']} jobs stay, because other campaigns use them.")
    confirm(yes)
    deletion.carry_out()
    print("Removed.")
