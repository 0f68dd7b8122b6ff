"""The workspace and its folders."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.host.site import Site
from orchestrator.validation import read_yaml, validate

WORKSPACE_VARIABLE = "HEXWORKS_WORKSPACE"


@dataclass(frozen=True)
class Workspace:
    """A folder with launchpad.yaml, fw_config/ and workflows/."""

    root: Path

    @classmethod
    def nearest(cls) -> Workspace | None:
        """The nearest workspace at or above this folder, or else the one in $HEXWORKS_WORKSPACE."""
        named = [Path(os.environ[WORKSPACE_VARIABLE])] if WORKSPACE_VARIABLE in os.environ else []
        for folder in [Path.cwd(), *Path.cwd().parents, *named]:
            if (folder / "launchpad.yaml").is_file():
                return cls(folder.resolve())
        return None

    @classmethod
    def find(cls) -> Workspace:
        """The nearest workspace, or an InputError."""
        if (workspace := cls.nearest()) is None:
            raise InputError("no launchpad.yaml here or above. Make a workspace with `hexworks init DIR`")
        return workspace

    @classmethod
    def of_launchpad(cls) -> Workspace:
        """For code that stock FireWorks runs, whose launchpad is that of $HEXWORKS_WORKSPACE in any folder."""
        return cls(Path(os.environ[WORKSPACE_VARIABLE])) if WORKSPACE_VARIABLE in os.environ else cls.find()

    @property
    def config(self) -> Path:
        """fw_config/."""
        return self.root / "fw_config"

    @cached_property
    def private(self) -> Path:
        """The embedded database, passwords and generated files. Only its owner can enter it."""
        return self._folder(".hexworks", 0o700)

    @cached_property
    def runs(self) -> Path:
        """Where the engines run."""
        return self._folder("runs")

    @cached_property
    def logs(self) -> Path:
        """Where Fireworks launch, and where logs go."""
        return self._folder("logs")

    @property
    def is_writable(self) -> bool:
        """If not, its results can still be read."""
        private = self.root / ".hexworks"
        return os.access(private if private.exists() else self.root, os.W_OK)

    @property
    def submission(self) -> Path:
        """What `hexworks submit` leaves for its allocations."""
        return self.private / "submitted"

    @property
    def is_submitted(self) -> bool:
        """From `hexworks submit` until `hexworks db start`, no process outlives the command that needs it."""
        return self.submission.exists()

    @cached_property
    def shared(self) -> Path:
        """For starts that save jobs time."""
        return self.runs / "shared"

    def kept(self, campaign: str) -> Path:
        """For what a campaign's rounds have made, and must find unchanged when they are gone through again."""
        return self.runs / "kept" / campaign

    def job_folder(self, job_id: str, attempt: str = "") -> Path:
        """It holds a folder for each attempt."""
        return self.root / f"runs/{job_id[:2]}/{job_id}/{attempt}"

    def results(self, campaign: str) -> Path:
        """Where a campaign's models and report go."""
        return self._folder("results") / campaign

    def _folder(self, name: str, mode: int = 0o777) -> Path:
        """Out of version control, and never empty: FireWorks deletes an empty launch folder."""
        folder = self.root / name
        if self.is_writable and not (folder / ".gitignore").exists():
            folder.mkdir(mode, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
        return folder

    @cached_property
    def fworker(self) -> dict[str, Any]:
        """fw_config/my_fworker.yaml, with FireWorks' defaults filled in."""
        return {"name": "hexworks", "category": "", "query": "{}", **read_yaml(self.config / "my_fworker.yaml")}

    @cached_property
    def site(self) -> Site:
        """The site's settings."""
        source = f"{self.config / 'my_fworker.yaml'}, env"
        return validate(Site, self.fworker.get("env") or {}, source, [self.root])
