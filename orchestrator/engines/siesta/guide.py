"""Better first steps than a mixer can take, from a model of how the structure's electrons respond.

SIESTA writes the Hamiltonian that went into a step and the one that came out. Its Lua hook then waits for a line on
its standard input, and takes ours for the next step. SIESTA's own mixer goes on from there, and its own test ends
the SCF.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
lazy from scipy.io import netcdf_file
lazy from scipy.sparse import csr_array

from orchestrator.engines.siesta.density import Density, Response

STEPS = 4
NEEDS = ("Lua support", "NetCDF support")
_HOOK, _ASKED, _ANSWER, _BEFORE, _AFTER = "guide.lua", "guide.asked", "guide.H", "DMHS.nc", "H_MIXED"
FILES = (_HOOK, _ASKED, _ANSWER, _BEFORE, _AFTER)
OPTIONS = {"Lua.Script": _HOOK, "WriteDMHS.NetCDF": "true", "Write.H": "true", "Write.H.End.Of.Cycle": "false"}
_SCRIPT = f"""\
local guided = false
function siesta_comm()
  if siesta.state == siesta.INIT_MD then
    siesta.receive({{"sparse.H"}})
    -- Without the matrix, or with nobody to answer, the steps stay small.
    guided = siesta.sparse and siesta.sparse.H and io.read()
    if not guided then return end
    siesta.SCF = {{Mixer = {{Weight = 1}}}}
    siesta.send({{"SCF.Mixer.Weight"}})
  elseif siesta.state == siesta.SCF_LOOP and guided then
    siesta.receive({{"SCF.iteration", "SCF.converged"}})
    if siesta.SCF.converged or siesta.SCF.iteration > {STEPS} then return end
    assert(io.open("{_ASKED}", "w")):close()
    assert(io.read())
    local file = assert(io.open("{_ANSWER}", "rb"))
    local bytes, elements, unpack = file:read("a"), siesta.sparse.H[1], string.unpack
    file:close()
    for n = 1, #elements do elements[n] = unpack("d", bytes, 8 * n - 7) end
    siesta.send({{"sparse.H"}})
  end
end
"""


def matrices(path: Path) -> dict[str, list[csr_array]]:
    """Of each SCF step in one of SIESTA's DMHS files, without spin: `overlap`, `h` in Ry, and `dm_out`."""
    with netcdf_file(path, mmap=False) as file:
        stored = {name: variable.data for name, variable in file.variables.items()}
    columns = stored["column"] - 1
    places = columns, np.r_[stored["row_pointer"], len(columns)]
    return {
        name: [csr_array((step, *places), copy=True) for step in stored[name].astype(float).reshape(-1, len(columns))]
        for name in ("overlap", "h", "dm_out")
    }


class Guide:
    """Answers one run of SIESTA. Once a residual has grown, it adds only the share `weight` of each."""

    def __init__(self, folder: Path, response: Response, weight: float) -> None:
        self._folder, self._response, self._weight = folder, response, weight
        self._least, self._has_greeted = np.inf, False
        (folder / _HOOK).write_text(_SCRIPT)

    def answer(self) -> bytes:
        """The line that SIESTA waits for, if it does."""
        if not self._has_greeted:
            self._has_greeted = True
        elif (self._folder / _ASKED).exists():
            (self._folder / _ASKED).unlink()
            self._next().tofile(self._folder / _ANSWER)
        else:
            return b""
        return b"\n"

    def _next(self) -> NDArray[np.float64]:
        """The Hamiltonian's elements, in SIESTA's order."""
        stored = matrices(self._folder / _BEFORE)
        [before], [overlap] = stored["h"], stored["overlap"]
        residual = before.copy()
        residual.data = Density.read(self._folder / _AFTER).values - before.data
        if (size := float(np.linalg.norm(residual.data))) < self._least:
            self._least = size
            rows = np.repeat(np.arange(before.shape[0]), np.diff(before.indptr))
            change = self._response(residual.sorted_indices(), overlap.sorted_indices())[rows, before.indices]
        else:
            self._least, change = 0, self._weight * residual.data
        return np.asarray(before.data + change)
