"""The parameters of a gap campaign."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from orchestrator.campaign import Parameters, SetName
from orchestrator.errors import InputError
from orchestrator.validation import AnyCase, InputPath, Strict


class Dft(Strict):
    """SIESTA's settings. The functional is LDA-CA, and the energy shift is 0.02 Ry."""

    basis: Annotated[Literal["sz", "szp", "dz", "dzp"], AnyCase] = "dzp"
    """The basis size."""
    mesh_cutoff_ry: float = Field(100.0, ge=20, le=2000)
    """The cutoff of the real-space grid."""
    vacuum: float = Field(12.7, ge=6, le=100)
    """The least distance between images, in Å. BN domains carry a dipole, so a small box shifts the gap."""
    tolerance_ev: float = Field(0.04, gt=0, le=0.1)
    """The largest change of a Hamiltonian element at which the SCF stops. The gap is ten times closer."""
    pseudopotentials: InputPath | None = None
    """A folder of your own .psf or .psml files, named by element."""
    spin: bool = False
    """Let the flake be magnetic, and take radicals in `structures`. The SCF then goes on to 0.003 eV or closer."""
    relax: bool = False
    """Relax the atoms to 0.02 eV/Å, and take the gap there. The SCF then goes on to 0.003 eV or closer."""


def odd_rows(rows: int) -> int:
    """Raises InputError, which pydantic takes as a ValueError."""
    if rows % 2 == 0:
        raise InputError("a flake needs an odd number of rows; with an even one it is a radical")
    return rows


class FlakeSet(Strict):
    """Flakes of one size. No flake, or its mirror twin, is in two sets."""

    count: int = Field(ge=0, le=20_000)
    """How many."""
    rows: Annotated[int, AfterValidator(odd_rows)] = Field(ge=1, le=41)
    """An odd number of rows of hexagons: 5 for C62H20 and 9 for C166H34."""
    columns: int = Field(ge=1, le=40)
    """Hexagons in the first row: 4 for C62H20 and 7 for C166H34. Every second row has one more."""
    domains: Annotated[Literal["rectangle", "chains", "round", "multiple"], AnyCase] = "rectangle"
    """The shape of the BN domain. `chains` are the paper's: rectangles of whole zigzag chains."""
    spread: bool = False
    """Spread the flakes evenly over BN fractions. The paper's draw favours small domains."""


class Networks(Strict):
    """The paper's networks. They train on the first `train` set, if its domains are rectangles."""

    starts: int = Field(0, ge=0, le=10_000)
    """Random starts of each network. With 0, none is trained."""
    hidden: list[Annotated[int, Field(ge=1, le=2000)]] = Field([100], min_length=1, max_length=20)
    """The sizes of the hidden layer."""
    max_epochs: int = Field(2000, ge=1, le=1_000_000)
    """Where training stops if the error has not reached `target_mse`."""
    target_mse: float = Field(1e-5, ge=0)
    """On gaps scaled to the network's output."""


class Active(Strict):
    """Active learning: after the first round, compute the flakes that the model would learn most from."""

    rounds: int = Field(0, ge=0, le=100)
    """The most rounds after the first. Candidates are further flakes of the kinds in the `train` sets."""
    batch: int = Field(12, ge=1, le=1000)
    """Flakes in each round."""
    pool: int = Field(150, ge=1, le=5000)
    """Candidates from each `train` set."""
    target_mae_ev: float = Field(0.01, ge=0)
    """Stop when the model expects this error on the candidates. Test flakes play no part."""
    budget_core_hours: float = Field(1.0, gt=0)
    """Stop before the training flakes have cost more than this."""


class GapParameters(Parameters):
    """The parameters of a gap campaign."""

    flakes: dict[SetName, FlakeSet] = Field(default_factory=dict, max_length=50)
    """Sets of generated flakes, by a name that starts with `train` or `test`."""
    random_split: bool = False
    """Deal the flakes of like sets out again at random, as the paper does. Otherwise test sets draw first."""
    structures: InputPath | None = None
    """A file or folder of your own flakes, computed in place of `flakes`. About a fifth are held out."""
    dft: Dft = Dft.model_construct()
    """See below."""
    networks: Networks = Networks.model_construct()
    """See below."""
    active: Active = Active.model_construct()
    """See below."""
