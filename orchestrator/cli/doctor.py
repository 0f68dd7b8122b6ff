import typer

lazy from orchestrator.host.workspace import Workspace
lazy from orchestrator.launch.doctor import examine


def doctor() -> None:
    """Check the database, engines, potentials, MPI and SLURM from this machine, and name each remedy."""
    healthy = True
    for name, passed, found in examine(Workspace.find()):
        print(f"{'ok  ' if passed else 'FAIL'} {name}: {found}", flush=True)
        healthy &= passed
    if not healthy:
        raise typer.Exit(1)
