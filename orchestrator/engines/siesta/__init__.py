"""SIESTA. `Siesta` computes ASE's atoms, `SiestaInput` runs a user's fdf file, and `read_run` reads anyone's run."""

from orchestrator.engines.siesta.density import Start
from orchestrator.engines.siesta.inputs import Siesta
from orchestrator.engines.siesta.outputs import SiestaRun, read_run
from orchestrator.engines.siesta.own_input import SiestaInput
from orchestrator.engines.siesta.spectra import Bands, Dos, read_bands, read_dos
from orchestrator.engines.siesta.structure import boxed

__all__ = ["Bands", "Dos", "Siesta", "SiestaInput", "SiestaRun", "Start", "boxed", "read_bands", "read_dos", "read_run"]
