"""The SIESTA failures that can be corrected. None of the corrections touches the physics."""

import re

from orchestrator.engines.correction import Handler, Stalled, was_killed
from orchestrator.engines.siesta import quantities, refusals
from orchestrator.engines.siesta.job import SiestaJob
from orchestrator.errors import InterruptionError

FURTHER_STEPS = 50
"""The least that a relaxation gets when it has run out of steps."""


class _Reported(Handler[SiestaJob]):
    """A failure that SIESTA names in its output."""

    pattern: str

    def found(self) -> str | None:
        """The line that names it."""
        line = re.search(rf"^.*(?:{self.pattern}).*$", self.job.output(), re.MULTILINE | re.IGNORECASE)
        return line[0].strip() if line else None


class Oscillation(Handler[SiestaJob]):
    """Charge sloshes to and fro, and the SCF residual has stopped falling."""

    cause = "SCF not converging"
    is_monitor = True

    def found(self) -> str | None:
        """Caught after some steps without progress, long before the step limit. Only the last geometry counts."""
        output, patience = self.job.output(), self.job.calculation.patience
        residuals = [row[-1] for row in quantities.scf_rows(output)]
        earlier, recent, after = residuals[:-patience], residuals[-patience:], quantities.after_scf(output)
        if line := quantities.last(r"^(.*SCF_NOT_CONV.*)", after):
            # With SCF.MustConverge off, the run goes on to its next geometry.
            return line if self.job.process and self.job.process.returncode is not None else None
        if len(earlier) > 1 and min(recent) > min(earlier) / 2 and "SCF cycle converged" not in after:
            return f"after {len(residuals)} SCF steps the residual is still {min(residuals):.3g} eV"
        return None

    def fix(self) -> str:
        """Mix more gently. A density from the middle of an oscillation is a worse start than none."""
        controls, deck = self.job.controls, self.job.calculation.deck
        weight = controls.get("weight", min(0.3, deck.number("SCF.Mixer.Weight", 0.25)))
        controls.update(weight=weight / 2.5, first_weight=controls.get("first_weight", weight) / 2, history=30)
        steps = controls["options"].get("MaxSCFIterations", max(100, int(deck.number("MaxSCFIterations", 1000))))
        controls["options"]["MaxSCFIterations"] = 2 * steps
        self.job.forget_density()
        return f"started the SCF again with a mixing weight of {controls['weight']:.3g}"


class OutOfSteps(Handler[SiestaJob]):
    """A relaxation has made all the moves that it was allowed."""

    cause = "not relaxed"

    def found(self) -> str | None:
        """With GeometryMustConverge, SIESTA stops with an error instead."""
        output = self.job.output()
        if quantities.is_relaxed(output) is False and re.search(r"Final \(unrelaxed\)|GEOM_NOT_CONV", output):
            force = quantities.max_force_ev_per_angstrom(output)
            return f"the relaxation ran out of steps at a force of {force} eV/Ang"
        return None

    def fix(self) -> str:
        """The job starts from its last geometry in any case."""
        steps = max(FURTHER_STEPS, int(self.job.calculation.deck.number("MD.Steps")))
        self.job.controls["options"]["MD.Steps"] = steps
        return f"went on from the last geometry, for up to {steps} more steps"


class BadStart(Handler[SiestaJob]):
    """A run that started from its neighbours' density has died, as it might not have from neutral atoms."""

    cause = "bad start"

    def found(self) -> str | None:
        """Any end but a good one."""
        return self.job.message() if self.job.guessed and quantities.why_unfinished(self.job.output()) else None

    def fix(self) -> str:
        """No guess is made after a correction."""
        self.job.forget_density()
        return "started again from neutral atoms"


class WrongFunctional(Handler[SiestaJob]):
    """A pseudopotential does not suit the functional. Only the user can say which of the two is meant."""

    cause = "wrong pseudopotential"
    is_monitor = True

    def found(self) -> str | None:
        """Which pseudopotential SIESTA has read, and for which functional."""
        return refusals.wrong_functional(self.job.calculation.deck, self.job.output())

    def fix(self) -> None:
        """There is none."""


class GammaByAccident(Handler[SiestaJob]):
    """A crystal has no k-points. To add them would change the physics."""

    cause = "no k-points"
    is_monitor = True

    def found(self) -> str | None:
        """That the atoms touch their images along a short cell vector."""
        return refusals.gamma_by_accident(self.job.calculation.deck, self.job.folder)

    def fix(self) -> None:
        """There is none."""


class TooManyRanks(_Reported):
    """The structure has too few orbitals to give every rank some."""

    cause = "too many ranks"
    pattern = "too many processors|Some processors are idle"

    def fix(self) -> str | None:
        """Halve them."""
        ranks = self.job.controls["ranks"] = self.job.controls.get("ranks", self.job.attempt.ranks) // 2
        return f"ran on {ranks} ranks" if ranks else None


class OutOfMemory(_Reported):
    """An allocation failed, or the kernel or SLURM killed SIESTA, as they do for memory."""

    cause = "out of memory"
    pattern = "Cannot allocate memory|Error allocating|allocation would exceed|alloc_err|out of memory|oom-kill"

    def found(self) -> str | None:
        """A kill leaves no message."""
        return super().found() or ("SIESTA was killed" if was_killed(self.job) else None)

    def fix(self) -> str | None:
        """Trade time for memory. A kill after that is taken to be the machine's doing."""
        controls = self.job.controls
        if "DirectPhi" in controls["options"]:
            if self.evidence == "SIESTA was killed":
                raise InterruptionError(self.evidence, planned=False)
            return None
        controls["options"]["DirectPhi"] = "true"
        controls["history"] = 8
        return "stopped storing the orbitals on the grid"


class FailedDiagonalisation(_Reported):
    """LAPACK gave up: the fast solver did not converge, or a bad density spoilt the Hamiltonian."""

    cause = "failed diagonalisation"
    pattern = (
        "failed diagonalisation|Failure to converge standard eigenproblem|Error in Cholesky|Error in forward trans"
        "|Fermid: Iteration has not converged|Number of bands is not sufficient|Not enough eigenvalues"
    )

    def fix(self) -> str | None:
        """Solve for every level with the most robust solver, from a fresh density."""
        options = self.job.controls["options"]
        if options.get("Diag.Algorithm") == "QR":
            return None
        options.update({"Diag.Algorithm": "QR", "NumberOfEigenStates": 0})
        self.job.controls["cold"] = True
        self.job.forget_density()
        return "started the SCF again, with the QR solver for all levels"


HANDLERS = (WrongFunctional, OutOfMemory, TooManyRanks, FailedDiagonalisation, Oscillation, OutOfSteps, Stalled)
