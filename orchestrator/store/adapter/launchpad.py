"""How a pilot launches a Firework: with FireWorks' Rocket, and a quicker LaunchPad for our own."""

import logging
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from fireworks import Firework, FWAction, FWorker, Launch, LaunchPad
from fireworks.core.rocket import Rocket
from fireworks.utilities.fw_utilities import create_datestamp_dir
from pymongo import ReturnDocument

from orchestrator.store.base import now


class SoloLaunchPad(LaunchPad):
    """Writes the same documents as LaunchPad in 7 round trips, not 38, for a Firework of ours.

    Such a Firework is its whole workflow and has a heartbeat of its own, so it needs no lock, no
    refresh of its neighbours and no pings.
    """

    def checkout_fw(self, fworker: FWorker, launch_dir: str, fw_id: int) -> tuple[Firework | None, int | None]:
        """Start a Firework that the pilot has reserved."""
        self._launch = Launch("RUNNING", launch_dir, fworker, launch_id=self.get_new_launch_id(), fw_id=fw_id)
        document = self.fireworks.find_one_and_update(
            {"fw_id": fw_id, "state": {"$in": ["READY", "RESERVED"]}},
            {"$set": {"state": "RUNNING", "updated_on": now().isoformat(), "launches": [self._launch.launch_id]}},
            return_document=ReturnDocument.AFTER,
        )
        if document is None:
            return None, None
        self._record()
        return Firework.from_dict({**document, "launches": [], "archived_launches": []}), self._launch.launch_id

    def complete_launch(self, launch_id: int, action: FWAction | None = None, state: str = "COMPLETED") -> None:
        """End the launch, and the Firework unless recovery has taken it away."""
        self._launch.state = state
        self._launch.action = action
        changes = {"$set": {"state": state, "updated_on": now().isoformat()}}
        if self.fireworks.update_one({"fw_id": self._launch.fw_id, "launches": launch_id}, changes).matched_count:
            self._record()

    def _record(self) -> None:
        launch = self._launch
        fields = launch.to_db_dict()
        first = {"launch_dir": fields.pop("launch_dir")}  # The task may have moved it to the run's folder since.
        self.launches.update_one({"launch_id": launch.launch_id}, {"$set": fields, "$setOnInsert": first}, upsert=True)
        changes = {"state": launch.state, f"fw_states.{launch.fw_id}": launch.state, "updated_on": now()}
        self.workflows.update_one({"nodes": launch.fw_id}, {"$set": changes})

    def ping_launch(self, *_arguments: object, **_options: object) -> None:
        """The `workers` collection holds the heartbeat."""

    def restore_backup_data(self, launch_id: int, fw_id: int) -> None:
        """Nothing was changed that needs restoring."""


class Launcher:
    """Runs Fireworks that a pilot has reserved, in this process."""

    def __init__(self, launchpad: dict[str, Any], fworker: Mapping[str, Any]) -> None:
        launchpad["mongoclient_kwargs"]["tz_aware"] = True
        self._settings, self._fworker = {**launchpad, "strm_lvl": "ERROR"}, FWorker.from_dict(fworker)
        self._solo = SoloLaunchPad(**self._settings)
        self.db = self._solo.db
        logging.getLogger("rocket.launcher").disabled = True  # Three lines for each Firework, that say nothing new.

    @cached_property
    def _stock(self) -> LaunchPad:
        return LaunchPad(**self._settings)

    def launch(self, fw_id: int, folder: Path, is_ours: bool, is_new: bool, errors: IO[str]) -> None:
        """A user's own Firework gets a new folder inside `folder`, as under rlaunch rapidfire."""
        os.chdir(folder)
        if not is_ours:
            os.chdir(create_datestamp_dir(folder, logging.getLogger(__name__), "launcher_"))
        Rocket(self._solo if is_ours and is_new else self._stock, self._fworker, fw_id).run(err_file=errors)
