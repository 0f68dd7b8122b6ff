"""The parameters of a potential campaign."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from orchestrator.campaign import Parameters
from orchestrator.validation import AnyCase, InputPath, Strict


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    return min(ends), max(ends)


def _both_ends(value: object) -> object:
    return value if isinstance(value, list | tuple) else (value, value)


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


Paths = Annotated[list[InputPath], BeforeValidator(_listed)]
Kelvin = Annotated[float, Field(ge=1, le=10_000)]
Strain = Annotated[float, Field(ge=-0.2, le=0.2)]


class Dft(Strict):
    """SIESTA's settings."""

    fdf: InputPath | None = None
    """Your own input, in place of all other `dft` keys. Each frame takes the place of its atoms and cell."""
    pseudopotentials: InputPath | None = None
    """A folder of .psf or .psml files, named by element. LDA ones for H, B, C and N are built in."""
    functional: Annotated[Literal["lda", "pbe", "pbesol"], AnyCase] = "lda"
    """LDA is Ceperley-Alder's. The pseudopotentials must be of the same functional."""
    basis: Annotated[Literal["sz", "szp", "dz", "dzp", "tzp"], AnyCase] = "dzp"
    """The basis size."""
    energy_shift_ry: float = Field(0.02, gt=0, le=0.1)
    """Sets the reach of the orbitals."""
    mesh_cutoff_ry: float = Field(120.0, ge=20, le=2000)
    """The cutoff of the real-space grid. The report says how far twice this moves the forces."""
    electronic_temperature_k: float = Field(1000.0, gt=0, le=20_000)
    """Of the Fermi smearing. The potential learns the free energy."""
    kpoint_length: float = Field(18.0, ge=0, le=200)
    """The Monkhorst-Pack grid stands for a cell of at least this many Å in each direction. Metals need more."""
    tolerance_ev: float = Field(0.2, gt=0, le=1)
    """The largest change of a Hamiltonian element at which a training frame's SCF stops. Test frames go on to 0.03."""
    spin: bool = False
    """Collinear spin, from the structure's initial moments if it has any."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        own = [key for key, field in type(self).model_fields.items() if getattr(self, key) != field.default]
        if self.fdf and len(own) > 1:
            raise ValueError(f"with `fdf`, that file holds all settings; remove `{own[1]}`")
        return self


class Checks(Strict):
    """What the finished potential is put through. These runs are not part of the budget."""

    relax: bool = True
    """Relax the first ten structures, and the cell of the first, with the potential and then with SIESTA."""
    labels: bool = True
    """Label one test frame as a training frame, and with twice the mesh cutoff and a tight SCF. Not with `dft.fdf`."""
    hot_runs: int = Field(10, ge=0, le=1000)
    """Runs at 4/3 of the highest temperature, which should lose no atom. One more runs at constant energy."""
    hot_ps: float = Field(10.0, gt=0, le=1000)
    """How long each of those is."""


class PotentialParameters(Parameters):
    """The parameters of a potential campaign."""

    structures: Paths = Field(default_factory=list, max_length=100)
    """Files or folders of up to 100 structures to explore from, the perfect one first. By default that of `dft.fdf`."""
    min_atoms: int = Field(32, ge=1, le=500)
    """A periodic structure with fewer atoms is repeated."""
    temperature_k: Annotated[tuple[Kelvin, Kelvin], BeforeValidator(_both_ends), AfterValidator(_rising)] = (300, 1000)
    """The range in which the potential is to hold."""
    strain: Annotated[tuple[Strain, Strain], BeforeValidator(_both_ends), AfterValidator(_rising)] = (-0.01, 0.02)
    """The same for the strain along each periodic cell vector. 0.01 is 1%."""
    budget_core_hours: float = Field(1.0, ge=0)
    """What the exploring runs and the training and test frames may cost. With 0, only `frames` are learnt from."""
    target_force_ev_per_angstrom: float = Field(0.0, ge=0)
    """Stop at this RMS error on training runs that were held out. Test frames play no part."""
    test_frames: int = Field(12, ge=0, le=10_000)
    """Frames from runs of their own, labelled once the potential is final, as far as the budget goes."""
    frames: Paths = Field(default_factory=list, max_length=100)
    """Files or folders of frames with energies and forces, made elsewhere with the same settings."""
    also_label: Paths = Field(default_factory=list, max_length=100)
    """Files or folders of frames for SIESTA to label in the first round, within the budget: what the potential should
    know, though its own dynamics do not lead there."""
    max_failed_fraction: float = Field(0.2, ge=0, le=1)
    size: Annotated[Literal["accurate", "fast"], AnyCase] = "accurate"
    """`fast` runs four to six times as fast, with larger errors."""
    dft: Dft = Dft.model_construct()
    """See below."""
    checks: Checks = Checks.model_construct()
    """See below."""

    @model_validator(mode="after")
    def _has_a_start(self) -> Self:
        if not self.structures and not self.dft.fdf:
            raise ValueError("give `structures`, or a `dft.fdf` that has one")
        if not self.budget_core_hours and not self.frames:
            raise ValueError("with a budget of 0 there is nothing to learn from; give `frames`, or a budget")
        return self
