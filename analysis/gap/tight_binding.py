"""Self-consistent tight binding: the levels of a flake, and their slopes in the parameters.

Charges interact through an Ohno kernel, screened by polarisable sigma bonds. Self-consistency is
the maximum of a concave function, found by Newton's method. Matrices are single precision, whose
error of 1e-5 eV is far below the model's.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh, lu_factor, lu_solve
from scipy.optimize import brentq
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from scipy.special import expit

from analysis.gap.hamiltonian import SLICES, Array, Terms

Matrix = NDArray[np.float32]
COULOMB_EV_ANGSTROM = 14.399645
BETA_PER_EV = 1 / 0.025852
"""300 K, the electronic temperature of the SIESTA runs."""
PI_ELECTRONS = np.array([1.0, 0.0, 2.0])
TOLERANCE_EV = 5e-4
MAX_STEPS = 100
_COOLING = (BETA_PER_EV / 16, BETA_PER_EV / 4)
"""Edge states fill abruptly at 300 K. One step at each of these first halves the work on a large flake."""


@cache
def _imaginary_times(beta: float, points: int = 5, shortest: float = 0.12) -> tuple[Array, Array]:
    """A quadrature over (0, beta / 2) that crowds towards zero, where fast transitions live."""
    nodes, weights = np.polynomial.legendre.leggauss(points)
    span = np.log1p(beta / 2 / shortest)
    times = shortest * np.expm1(span * (nodes + 1) / 2)
    return times, weights * span / 2 * (times + shortest)


class Kernel:
    """The potential (eV) at each atom per electron on each atom."""

    def __init__(self, terms: Terms, parameters: Array) -> None:
        flake, (first, second) = terms.flake, terms.bonds
        self._terms = terms
        self._radius = COULOMB_EV_ANGSTROM / np.exp(parameters[SLICES["log_hardness"]])[flake.species]
        self._softening = (self._radius[:, None] + self._radius) / 2
        squares = cdist(flake.positions, flake.positions, "sqeuclidean")
        self.bare = COULOMB_EV_ANGSTROM / np.sqrt(squares + self._softening**2)
        self._polarisability = np.exp(parameters[SLICES["log_sigma_polarisability"]])[flake.species]
        bond = np.tile(np.arange(len(first)), 2)
        self._across = csr_array((np.repeat([1.0, -1.0], len(first)), (bond, terms.bonds.ravel())))
        strength = self._polarisability[first] + self._polarisability[second]
        induced = self._across.T @ (strength[:, None] * (self._across @ self.bare))
        self._screening = lu_factor(np.eye(len(induced)) + induced, check_finite=False)
        self.screened: Array = lu_solve(self._screening, self.bare, trans=1, check_finite=False)

    def dressed(self, electrons: Array) -> Array:
        """`electrons` together with the sigma charge that they induce."""
        return np.asarray(lu_solve(self._screening, electrons, check_finite=False))

    def add_slopes(self, slopes: Array, probes: Array, electrons: Array) -> None:
        """Add the derivatives of `probes.T @ screened @ electrons` to slopes (probes, parameters)."""
        probes, electrons = self.dressed(probes), self.dressed(electrons)
        species = np.eye(4)[self._terms.flake.species]
        softer = self.bare**3 * self._softening / (2 * COULOMB_EV_ANGSTROM**2)
        per_atom = probes * (softer @ electrons)[:, None] + electrons[:, None] * (softer @ probes)
        slopes[:, SLICES["log_hardness"]] += (per_atom.T * self._radius) @ species
        drops = self._across @ (self.bare @ probes) * (self._across @ (self.bare @ electrons))[:, None]
        per_atom = abs(self._across).T @ drops
        slopes[:, SLICES["log_sigma_polarisability"]] -= (per_atom.T * self._polarisability) @ species


@dataclass
class Spectrum:
    """The orbitals of one Hamiltonian, filled at 1 / kT = `beta`. Energies are from the Fermi level."""

    energies: Array
    orbitals: Matrix
    free_energy: float
    beta: float

    @classmethod
    def of(cls, hamiltonian: Matrix, pairs: int, beta: float) -> Spectrum:
        """Diagonalise, and fill with `pairs` electron pairs."""
        values, orbitals = eigh(hamiltonian, driver="evd", overwrite_a=True, check_finite=False)
        values = values.astype(float)

        def surplus(fermi: float) -> float:
            above = beta * (values - fermi)
            return float(expit(-above[pairs:]).sum() - expit(above[:pairs]).sum())

        middle = values[pairs - 1 : pairs + 1].mean()
        fermi = brentq(surplus, middle - 12 / beta, middle + 12 / beta, xtol=1e-6)
        grand = -2 / beta * np.logaddexp(0, beta * (fermi - values)).sum()
        return cls(values - fermi, orbitals, grand + 2 * pairs * fermi, beta)

    @cached_property
    def filling(self) -> Array:
        """The share of each orbital that is filled."""
        return np.asarray(expit(-self.beta * self.energies))

    @cached_property
    def _softness(self) -> Array:
        """Electrons that each orbital gains per eV that the Fermi level rises; never all zero."""
        return 2 * self.beta * self.filling * expit(self.beta * self.energies) + 1e-20

    def populations(self) -> Array:
        """Electrons on each site."""
        return np.asarray(self.orbitals**2 @ (2 * self.filling))

    def susceptibility(self) -> Matrix:
        """Electrons that leave each site per eV on each site, to about 1%.

        The sum over transitions would cost n^4. As an integral over imaginary time it factorises.
        """
        total = np.zeros_like(self.orbitals)
        for time, weight in zip(*_imaginary_times(self.beta), strict=True):
            holes, particles = (self._propagator(sign * self.energies, time) for sign in (-1, 1))
            total += np.float32(4 * weight) * holes * particles
        shift = self.orbitals**2 @ self._softness
        return total - np.outer(shift / self._softness.sum(), shift).astype(np.float32)

    def _propagator(self, energies: Array, time: float) -> Matrix:
        weights = np.exp(-time * energies - np.logaddexp(0, -self.beta * energies))
        kept = weights > 1e-5
        scaled = self.orbitals[:, kept] * np.sqrt(weights[kept]).astype(np.float32)
        return scaled @ scaled.T

    @cached_property
    def _transitions(self) -> Matrix:
        apart = self.energies[:, None] - self.energies
        close = np.abs(apart) < 1e-5
        ratio = 2 * (self.filling[:, None] - self.filling) / np.where(close, 1, apart)
        ratio = np.where(close, -self._softness, ratio)
        return np.where(np.abs(ratio) > 1e-9, ratio, 0).astype(np.float32)

    def density_response(self, potential: Array) -> Matrix:
        """The exact first-order change of the density matrix under a site potential."""
        coupling = (self.orbitals.T * potential.astype(np.float32)) @ self.orbitals
        coupling[np.diag_indices_from(coupling)] -= np.average(coupling.diagonal(), weights=self._softness)
        return self.orbitals @ (self._transitions * coupling) @ self.orbitals.T


class Solution:
    """The self-consistent state of one flake. `start` is the `excess` of a similar solution."""

    def __init__(self, terms: Terms, parameters: Array, start: Array | None = None) -> None:
        size = terms.flake.size
        self._terms = terms
        self._kernel = Kernel(terms, parameters)
        self._coulomb = self._kernel.screened[:size, :size].astype(np.float32)
        self._sigma = terms.sigma_electrons @ parameters
        self._neutral = PI_ELECTRONS[terms.flake.species[:size]]
        self._pairs = round(self._neutral.sum()) // 2
        half = np.zeros((size, size), dtype=np.float32)
        half[terms.rows, terms.columns] = terms.elements @ parameters
        self._fixed = half + half.T + np.diag(self._kernel.screened[:size] @ self._sigma).astype(np.float32)
        if start is None:
            start = -self._sigma[:size]
            for beta in _COOLING:
                self._linearise(spectrum := self._evaluate(start, beta)[0])
                start = start + self._step(spectrum, start)
        self._solve(start)

    def _evaluate(self, excess: Array, beta: float = BETA_PER_EV) -> tuple[Spectrum, float]:
        potential = self._coulomb @ excess
        spectrum = Spectrum.of(self._fixed + np.diag(potential.astype(np.float32)), self._pairs, beta)
        return spectrum, spectrum.free_energy - (self._neutral + excess / 2) @ potential

    def _linearise(self, spectrum: Spectrum) -> None:
        jacobian = np.eye(len(self._neutral), dtype=np.float32) + spectrum.susceptibility() @ self._coulomb
        self._dielectric = lu_factor(jacobian, check_finite=False)

    def _step(self, spectrum: Spectrum, excess: Array) -> Array:
        residual = spectrum.populations() - self._neutral - excess
        return np.asarray(lu_solve(self._dielectric, residual.astype(np.float32), check_finite=False), dtype=float)

    def _solve(self, excess: Array) -> None:
        spectrum, value = self._evaluate(excess)
        rounding = 1e-5 * len(excess)
        change = np.inf
        for _ in range(MAX_STEPS):
            if change > 0.02:  # Close to the answer, the last Jacobian still serves.
                self._linearise(spectrum)
            step = self._step(spectrum, excess)
            previous, change = change, float(np.ptp(self._coulomb @ step))
            if change < TOLERANCE_EV:
                self.excess, self._spectrum = excess, spectrum
                return
            if change > previous / 2:
                change = np.inf
            while (trial := self._evaluate(excess + step))[1] < value - rounding:
                step /= 2
            excess, (spectrum, value) = excess + step, trial
        raise ArithmeticError("the tight-binding charges did not converge")

    @property
    def gap_ev(self) -> float:
        """LUMO minus HOMO."""
        return float(np.diff(self.levels(1))[0])

    def levels(self, count: int) -> Array:
        """The `count` highest filled levels and the `count` lowest empty ones, rising."""
        return self._spectrum.energies[self._pairs - count : self._pairs + count]

    def _electrons(self) -> Array:
        return np.asarray(self._sigma + np.pad(self.excess, (0, len(self._sigma) - len(self.excess))))

    def charges(self) -> Array:
        """The net charge of each atom, in the order of the input structure."""
        return -self._kernel.dressed(self._electrons())[np.argsort(self._terms.flake.order)]

    def potentials(self) -> Array:
        """An electron's energy in the field of those charges, at each atom in the skeleton's order."""
        return np.asarray(self._kernel.screened @ self._electrons())

    def susceptibility(self) -> Matrix:
        """See Spectrum.susceptibility."""
        return self._spectrum.susceptibility()

    def density_matrix(self) -> Array:
        """Of the pi electrons: populations on the diagonal, and bond orders beside it."""
        orbitals = self._spectrum.orbitals
        return np.asarray(orbitals * (2 * self._spectrum.filling) @ orbitals.T)

    def slopes(self, combinations: Array) -> Array:
        """Derivatives (m, parameters) of `combinations @ levels`, for combinations (m, 2 count).

        They include the change of the charges, through one adjoint solution per row.
        """
        terms, count = self._terms, combinations.shape[1] // 2
        frontier = self._spectrum.orbitals[:, self._pairs - count : self._pairs + count]
        probes = lu_solve(self._dielectric, frontier**2 @ combinations.T, check_finite=False)
        density = (frontier[terms.rows] * frontier[terms.columns]) @ combinations.T
        for column, potential in zip(density.T, (self._coulomb @ probes).T, strict=True):
            column += self._spectrum.density_response(potential)[terms.rows, terms.columns]
        probes = np.pad(probes, ((0, len(self._sigma) - len(probes)), (0, 0)))
        through_sigma = terms.sigma_electrons.T @ (self._kernel.screened @ probes)
        slopes = np.asarray(2 * (terms.elements.T @ density) + through_sigma).T
        self._kernel.add_slopes(slopes, probes, self._electrons())
        return slopes
