"""The site's `on_campaign_end` command, by which a user hears that a campaign has stopped."""

import os
import re
import subprocess
import sys

from orchestrator.errors import InputError
from orchestrator.host.programs import program
from orchestrator.host.workspace import WORKSPACE_VARIABLE, Workspace
from orchestrator.results import status
from orchestrator.store import Store
from orchestrator.store.documents import CampaignDocument

TIMEOUT_SECONDS = 30


def check(workspace: Workspace) -> list[str]:
    """The command's words, if the site has one. Raises InputError if its program is missing."""
    command = workspace.site.on_campaign_end
    return program(command, "Mend env.on_campaign_end in fw_config/my_fworker.yaml") if command else []


def send(workspace: Workspace, name: str, state: str, text: str) -> str | None:
    """Run the command, with no shell between. Returns why it failed, if it did."""
    values = {"{name}": name, "{state}": state}
    variables = {"HEXWORKS_CAMPAIGN": name, "HEXWORKS_STATE": state, WORKSPACE_VARIABLE: str(workspace.root)}
    try:
        if not (words := check(workspace)):
            return None
        words = [re.sub(r"\{(name|state)\}", lambda found: values[found[0]], word) for word in words]
        # What it prints goes to the log. A pipe would wait for any mail daemon that it leaves behind.
        done = subprocess.run(
            words,
            input=f"{text}\n".encode(errors="replace"),
            stdout=sys.__stderr__,
            cwd=workspace.root,
            env={**os.environ, **variables},
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
        why = f"it exited with status {done.returncode}" if done.returncode else None
    except subprocess.TimeoutExpired:
        why = f"it took more than {TIMEOUT_SECONDS} s"
    except (InputError, OSError) as error:
        why = str(error)
    return why and f"env.on_campaign_end failed: {why}"


def tell(store: Store, campaign: CampaignDocument) -> None:
    """Report a stop that nobody has yet. Of all who try, one does."""
    if not (campaign.get("notice") == "due" and (workspace := store.workspace)):
        return
    row = status.describe(workspace, store, campaign)
    if mark := store.campaigns.take_notice(campaign):
        state = "paused" if campaign["paused"] else campaign["state"]
        text = "\n".join([status.headline(row), *status.details(row), f"Workspace: {workspace.root}"])
        if failure := send(workspace, campaign["_id"], state, text):
            store.campaigns.fail_notice(campaign, mark, failure)
