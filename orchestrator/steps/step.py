"""What the Plan, Reduce, Train and Report steps share: their attempt, their code, and their three kinds of failure."""

import traceback
from collections.abc import Callable

from orchestrator.errors import DecisionError, FilesGoneError, InputError, InterruptionError, WorkError, is_full_disk
from orchestrator.lifecycle import control, definition, gates, recovery, transitions
from orchestrator.lifecycle.code import Loaded
from orchestrator.steps.worker import Worker
from orchestrator.store.base import DatabaseError
from orchestrator.store.documents import CampaignDocument, StepName

MAX_UNASKED_REVISIONS = 50
Work = Callable[[Worker, CampaignDocument, Loaded], None]
"""Does a step, and closes it by one of the transitions."""


def changed_jobs(campaign: CampaignDocument) -> str:
    """Why a campaign must ask before it goes on."""
    return (
        "its calculations, or the code or files that decide them, have changed since it was added. Run its campaign "
        f"file again to compute the new ones, or undo the change and run `hexworks retry {campaign['_id']}`"
    )


def check_unedited(loaded: Loaded) -> None:
    """Call this before keeping what the code gave. Ranks and late imports read the files as they were then."""
    if not loaded.is_current():
        raise InterruptionError("the campaign's code or files were edited", planned=True)


def take(worker: Worker, name: str, step: StepName, fw_id: int, work: Work) -> str | None:
    """Do the step if this Firework is the one that the campaign has open. Returns why it failed, if it did."""
    store = worker.store
    asked = None if worker.is_first_launch else store.queue.rerun_state(fw_id)
    if (campaign := store.campaigns.find(name)) is None:
        return None
    if not campaign["step"] or (campaign["step"]["name"], campaign["step"]["fw_id"]) != (step, fw_id):
        if asked == "FIZZLED":
            control.retry(worker.workspace, store, name)
        elif asked:
            control.redo(store, name, step)
        return None
    if (campaign := transitions.start_step(store, campaign)) is None:
        return None
    failed = None
    try:
        worker.wait_for_room()
        with worker.watched():
            campaign, loaded = _with_code(worker, campaign)
            with loaded.at_home():
                work(worker, campaign, loaded)
    except DecisionError as question:
        failed = transitions.fail_step(store, campaign, f"paused, because {question}", paused=True)
    except (Exception, FilesGoneError, SystemExit) as error:
        if is_full_disk(error) or isinstance(error, InterruptionError | DatabaseError):
            planned = isinstance(error, InterruptionError) and error.planned
            recovery.release_step(store, worker.site, campaign, None if planned else str(error))
            return None
        said = str(error) if isinstance(error, InputError | WorkError) else traceback.format_exc(limit=-4)
        failed = transitions.fail_step(store, campaign, f"{step} failed: {said}")
    gates.advance(store, name)
    return failed["message"] if failed else None


def _with_code(worker: Worker, campaign: CampaignDocument) -> tuple[CampaignDocument, Loaded]:
    """An edit to the analysis starts a new revision. One that asks for other engine runs waits for the user."""
    store = worker.store
    loaded = definition.load(worker.workspace, campaign)
    wanted = definition.of(loaded)
    if campaign["phase"] == "report" and campaign["files"] is not None:
        wanted["files"] = campaign["files"]  # Training may have written to one. The next `add` looks again.
    if all(campaign.get(key) == value for key, value in wanted.items()):
        return campaign, loaded
    if definition.has_other_jobs_code(campaign["code"], loaded.code):
        raise DecisionError(changed_jobs(campaign))
    is_edited = definition.has_other_code(campaign["code"], loaded.code) or campaign["files"] not in (
        None,
        wanted["files"],
    )
    has_first_jobs = campaign["phase"] != "plan" or campaign["round"]
    if is_edited and (has_first_jobs or campaign["carry"]) and not definition.is_as_planned(store, campaign, loaded):
        raise DecisionError(changed_jobs(campaign))
    if is_edited and campaign["round"] and campaign["code"]:
        raise DecisionError(
            "its analysis or a file that it names has been edited, which may choose other jobs for its later rounds. "
            f"Run its campaign file again to accept that, or undo the change and run `hexworks retry {campaign['_id']}`"
        )
    if is_edited and has_first_jobs and not campaign["round"]:
        if campaign["unasked"] >= MAX_UNASKED_REVISIONS:
            raise DecisionError(
                "its code, or a file that a parameter names, keeps changing. Does the campaign write to it?"
            )
        transitions.revise(store, campaign, {**wanted, "unasked": campaign["unasked"] + 1}, same_jobs=True)
        raise InterruptionError("the analysis was edited", planned=True)
    if not (restated := transitions.restate(store, campaign, wanted)):
        raise InterruptionError("the campaign was changed", planned=True)
    return restated, loaded
