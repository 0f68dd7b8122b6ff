"""The potential loop without its choice: the same kind of runs, but frames at fixed intervals."""

from collections.abc import Iterable

from orchestrator.campaign import Job, Run
from workflows.potential import campaign, dynamics, structures


class RandomChoice(campaign.PotentialCampaign):
    """All frames are given the same doubt, so that no structure is preferred either."""

    def then(self, run: Run) -> Iterable[Job]:
        """The middle and the end of each exploring run."""
        jobs = list(super().then(run))
        if run.role == "explore":
            frames = dynamics.frames(run)
            for job, atoms in zip(jobs, [dynamics.last_frame(run), frames[(len(frames) - 1) // 2]], strict=False):
                job.inputs.update(doubt=1, _atoms=structures.packed(atoms))
        return jobs
