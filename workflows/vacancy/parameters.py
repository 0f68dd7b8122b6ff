"""The parameters of a vacancy campaign."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from orchestrator.campaign import MAX_JOBS, Parameters, SetName
from orchestrator.validation import AnyCase, InputPath, Strict
from workflows.vacancy.dynamics import FRAME_FS, STRAIN
from workflows.vacancy.sheets import DefectKind, Outline


def _whole_frames(picoseconds: float) -> float:
    if abs((frames := picoseconds * 1e3 / FRAME_FS) - round(frames)) > 1e-6:
        raise ValueError(f"should be a multiple of {FRAME_FS / 1e3} ps, the time between frames")
    return picoseconds


def _whole_steps(femtoseconds: float) -> float:
    if abs((steps := FRAME_FS / femtoseconds) - round(steps)) > 1e-6:
        raise ValueError(f"should divide {FRAME_FS:g} fs, the time between frames, as 1, 2, 2.5 and 3.125 do")
    return femtoseconds


Protocol = Annotated[Literal["fast", "paper"], AnyCase]
SamplingTime = Annotated[float, Field(ge=0.5, le=1000), AfterValidator(_whole_frames)]
TimeStep = Annotated[float, Field(ge=0.25, le=3.125), AfterValidator(_whole_steps)]


class SheetSet(Strict):
    """Sheets of one size and kind, each with its own defects and seed."""

    count: int = Field(ge=0, le=1_000_000)
    """How many."""
    rows: int = Field(ge=6, le=1000)
    """Rows of vibrating atoms, 1.05 Å apart on average: 38 and 50 in the paper."""
    columns: int = Field(ge=3, le=500)
    """Atoms in a row, 2.42 Å apart: 19 and 25 in the paper."""
    outline: Annotated[Outline, AnyCase] = "rectangle"
    """A drum is the largest disc within the rectangle."""
    defect: Annotated[DefectKind, AnyCase] = "vacancy"
    """The kind of defect. `mixed` takes the other three in turn."""
    min_defects: int = Field(1, ge=0)
    """Each sheet's number of defects is drawn uniformly from here..."""
    max_defects: int = Field(10, ge=0)
    """...to here."""
    protocol: Protocol | None = None
    """In place of the campaign's."""
    stretch: bool | None = None
    """In place of the campaign's."""
    sample_ps: SamplingTime | None = None
    """In place of the campaign's."""
    timestep_fs: TimeStep | None = None
    """In place of the campaign's."""

    @model_validator(mode="after")
    def _defects_fit(self) -> Self:
        room = self.rows * self.columns // (8 if self.defect == "vacancy" else 40)
        if self.outline == "drum":
            room = int(min(self.rows * 1.05, self.columns * 2.42) ** 2 * 0.28) // (
                8 if self.defect == "vacancy" else 40
            )
        if not self.min_defects <= self.max_defects <= room:
            raise ValueError(
                f"max_defects should be from min_defects ({self.min_defects}) to {room}, which is all that fit"
            )
        return self


class PaperAnalysis(Strict):
    """The paper's method. It uses the rectangular sets with single vacancies and the campaign's own sampling."""

    meshes: list[Annotated[int, Field(ge=5, le=50)]] = Field(list(range(7, 18)), max_length=50)
    """Each M: the training sheet is cut into M x M cells. With none, the method is not run."""
    weight_ratios: list[Annotated[float, Field(gt=0)]] = Field([0.5, 1.0, 2.0], max_length=10)
    """The cost of a false alarm over that of a miss, w0/w1."""


class DetectorTraining(Strict):
    """Our detector."""

    maps: int = Field(21_000, ge=0, le=10_000_000)
    """How many probe maps it learns from, each of a training sheet under a random probe. With 0, it is not trained."""


class VacancyParameters(Parameters):
    """The parameters of a vacancy campaign."""

    sheets: dict[SetName, SheetSet] = Field(default_factory=dict, max_length=50)
    """Sets of sheets, by a name that starts with `train` or `test`."""
    protocol: Protocol = "fast"
    """`paper` takes 35 ps at 1 fs to prepare a sheet. `fast` takes about 6 ps, with the same potential."""
    stretch: bool = True
    """Whether the fast protocol stretches a warm sheet, as the paper does. If not, it warms a taut one in 1 ps."""
    sample_ps: SamplingTime = 4.0
    """How long the vibration is recorded: 30 in the paper."""
    timestep_fs: TimeStep = 2.0
    """Of the fast protocol; it must divide 50 fs. Above 2, the slow modes run a few percent cold."""
    temperature_k: float = Field(300.0, ge=10, le=1000)
    """The fast protocol keeps the lattice of 300 K, as a clamped sheet would."""
    strain: float = Field(STRAIN, ge=0.002, le=0.05)
    """Along both axes, from the potential's own lattice. 0.01 is the paper's 1%."""
    potential: Annotated[Literal["airebo", "fitted"], AnyCase] | InputPath = Field("airebo", union_mode="left_to_right")
    """`fitted` is the [shipped potential](potential.md#the-shipped-potential). Or give a file for carbon."""
    pair_style: str = Field("pace", pattern=r"^[\w/]+( [\w.+-]+)*$")
    """That of a `potential` file, with its arguments."""
    paper: PaperAnalysis = PaperAnalysis.model_construct()
    """See below."""
    detector: DetectorTraining = DetectorTraining.model_construct()
    """See below."""

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        if (count := sum(each.count for each in self.sheets.values())) > MAX_JOBS:
            raise ValueError(f"sheets: {count:,} in all is more than the limit of {MAX_JOBS:,} jobs")
        if self.pair_style != "pace" and isinstance(self.potential, str):
            raise ValueError(f"pair_style is for a `potential` file, and {self.potential} has its own")
        return self
