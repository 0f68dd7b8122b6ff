"""results/NAME, which holds the campaign's current models and report, and no earlier ones.

Files are made in a staging folder and renamed into place. A writer that has seen that it is current
takes away the staging folders that were there before it looked, so a late writer has nothing to rename.
"""

from __future__ import annotations

import contextlib
import shutil
import stat
from pathlib import Path

from orchestrator.host.files import write_atomically
from orchestrator.host.workspace import Workspace
from orchestrator.models import Model
from orchestrator.store import Store
from orchestrator.store.base import token
from orchestrator.store.documents import CampaignDocument

REPORT = "report.html"


def file_names(models: list[str]) -> set[str]:
    """Ours, for these models. Any other file in the folder is the user's."""
    return {REPORT, *(f"{model}.{ending}" for model in models for ending in ("npz", "json"))}


def _is_current(store: Store, campaign: CampaignDocument) -> bool:
    latest = store.campaigns.find(campaign["_id"])
    return latest is not None and (latest["revision"], latest["models"]) == (campaign["revision"], campaign["models"])


def publish(workspace: Workspace, store: Store, campaign: CampaignDocument, report: bytes | None = None) -> None:
    """Write the campaign's models and any report, unless it has changed since `campaign` was read."""
    folder = workspace.results(name := campaign["_id"])
    models = [Model.from_document(each) for each in store.models.current(campaign)]
    stagings = folder.parent / ".staging" / name
    if not (models or report or folder.exists() or stagings.exists()):
        return
    while True:
        (staging := stagings / token()).mkdir(parents=True)
        try:
            for model in models:
                model.save(staging / "new")
            if report:
                (staging / "new").mkdir(exist_ok=True)
                write_atomically(staging / "new" / REPORT, report)
            others = [each for each in stagings.iterdir() if each != staging]
            if _is_current(store, campaign):
                _replace(folder, staging, others, file_names(store.models.names(name)))
            return
        except (FileNotFoundError, ValueError):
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
