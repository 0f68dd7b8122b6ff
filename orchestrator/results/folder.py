"""results/NAME, which holds the campaign's current models and report, and no earlier ones.

Files are made in a staging folder and renamed into place. A writer that has seen that it is current
takes away the staging folders that were there before it looked, so a late writer has nothing to rename.
"""

import contextlib
import json
import shutil
import stat
from collections.abc import Callable
from pathlib import Path

from orchestrator.host.files import write_atomically
from orchestrator.host.workspace import Workspace
from orchestrator.models import Model
from orchestrator.store import Store
from orchestrator.store.base import token
from orchestrator.store.documents import CampaignDocument

REPORT = "report.html"
_EXPORTED = ".exported.json"
"""Lists what the campaign's `export` wrote, and for which models."""


def file_names(models: list[str]) -> set[str]:
    """Ours, for these models. Any other file in the folder is the user's."""
    return {REPORT, *(f"{model}.{ending}" for model in models for ending in ("npz", "json"))}


def exported(folder: Path, models: object = ...) -> set[str]:
    """The files of `export` in the folder, with their list: those made for these `models`, or for any."""
    if not (folder / _EXPORTED).exists():
        return set()
    record = json.loads((folder / _EXPORTED).read_text())
    return {_EXPORTED, *record["files"]} if models in (..., record["models"]) else set()


def _export(campaign: CampaignDocument, export: Callable[[Path], None], folder: Path) -> None:
    before = set(folder.iterdir())
    export(folder)
    if names := sorted(path.name for path in set(folder.iterdir()) - before):
        (folder / _EXPORTED).write_text(json.dumps({"models": campaign["models"], "files": names}))


def _is_current(store: Store, campaign: CampaignDocument) -> bool:
    latest = store.campaigns.find(campaign["_id"])
    return latest is not None and (latest["revision"], latest["models"]) == (campaign["revision"], campaign["models"])


def publish(
    workspace: Workspace,
    store: Store,
    campaign: CampaignDocument,
    report: bytes | None = None,
    export: Callable[[Path], None] | None = None,
) -> None:
    """Write the campaign's models, any report and any further files, unless it has changed since it was read."""
    folder = workspace.results(name := campaign["_id"])
    models = [Model.from_document(each) for each in store.models.current(campaign)]
    stagings = folder.parent / ".staging" / name
    if not (models or report or export or folder.exists() or stagings.exists()):
        return
    while True:
        staging = stagings / token()
        (staging / "new").mkdir(parents=True)
        try:
            for model in models:
                model.save(staging / "new")
            if report:
                write_atomically(staging / "new" / REPORT, report)
            if export:
                _export(campaign, export, staging / "new")
            others = [each for each in stagings.iterdir() if each != staging]
            if _is_current(store, campaign):
                outdated = exported(folder) - (set() if export else exported(folder, campaign["models"]))
                _replace(folder, staging, others, file_names(store.models.names(name)) | outdated)
            return
        except FileNotFoundError, ValueError:
            if staging.exists():
                raise
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _replace(folder: Path, staging: Path, others: list[Path], ours: set[str]) -> None:
    for other in others:
        with contextlib.suppress(FileNotFoundError):
            other.rename(staging / other.name)
    new = {path.name for path in staging.glob("new/*")}
    folder.mkdir(exist_ok=True)
    for stale in ours.difference(new).intersection(path.name for path in folder.iterdir()):
        (folder / stale).rename(staging / stale)
    for name in sorted(new):
        if (folder / name).exists():
            modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder / name, staging / "new" / name)]
            (staging / "new" / name).chmod(modes[0] & modes[1])
        (staging / "new" / name).replace(folder / name)
    staging.stat()  # If it has been taken away, so may some of the new files have been.
