"""The functions of a linear atomic cluster expansion (Drautz, Phys. Rev. B 99, 014104, 2019).

An atom's density A[element, n, l, m] sums R_n(r) Y_lm over its neighbours. A function is a sum of products of
densities that no rotation or reflection changes.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice, product

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray

Array = NDArray[np.float64]
Shell = tuple[int, int, int]
"""The neighbours' element, n and l."""
Product = tuple[tuple[int, int, int, int], ...]
"""Each factor's element, n, l and m, in rising order."""

PAIR_FUNCTIONS = 12
POWER = 2.0
MAX_RANK = 4


@dataclass(frozen=True)
class Function:
    """A function of three or more bodies."""

    shells: tuple[Shell, ...]
    terms: dict[Product, float]
    """The function is the real part of the sum of these products, each times its number."""


@dataclass(frozen=True)
class Basis:
    """The functions of each element: first those of pairs, by the neighbour's element, then `functions`."""

    numbers: tuple[int, ...]
    """The atomic numbers, in rising order."""
    bond: float
    """The shortest bond, in Å."""
    cutoff: float
    radial: int
    """How many R_n."""
    angular: int
    """The highest l."""
    count: int
    """About how many `functions`."""

    @property
    def pairs(self) -> int:
        """How many of an element's functions are those of pairs."""
        return PAIR_FUNCTIONS * len(self.numbers)

    @property
    def width(self) -> int:
        """How many functions each element has."""
        return self.pairs + len(self.functions)

    @cached_property
    def functions(self) -> list[Function]:
        """The smoothest first."""
        shells = list(product(range(len(self.numbers)), range(self.radial), range(self.angular + 1)))
        found = (Function(each, terms) for each in _by_degree(shells) for terms in _invariants(each))
        return list(islice(found, self.count))

    def primitives(self, lengths: Array) -> tuple[Array, Array]:
        """LAMMPS's `ChebPow` functions at each length, and their slopes."""
        left = 1 - lengths / self.cutoff
        x, slope = 1 - 2 * left**POWER, 2 * POWER / self.cutoff * left ** (POWER - 1)
        series = np.eye(PAIR_FUNCTIONS + 1)[:, 1:]
        values, slopes = chebyshev.chebval(x, series), chebyshev.chebval(x, chebyshev.chebder(series))
        return (1 - values.T) / 2, -slopes.T * slope[:, None] / 2

    @cached_property
    def mixing(self) -> Array:
        """Column n is R_n in `primitives`. The R_n are orthonormal over the lengths that occur."""
        lengths = np.linspace(0.75 * self.bond, self.cutoff, 200)
        # Polynomials of log r resolve the bonds more finely than the far shells.
        x = 2 * np.log(lengths / self.cutoff) / np.log(lengths[0] / self.cutoff) - 1
        wanted = chebyshev.chebvander(x, PAIR_FUNCTIONS - 1) * (1 - lengths[:, None] / self.cutoff) ** 2
        primitives = self.primitives(lengths)[0]
        nearest = np.linalg.lstsq(primitives, wanted, rcond=None)[0]
        upper = np.linalg.qr(primitives @ nearest / len(lengths) ** 0.5).R
        return np.asarray(nearest @ np.linalg.inv(upper * np.sign(upper.diagonal())[:, None]))

    @cached_property
    def scales(self) -> Array:
        """How large each coefficient is expected to be, for all elements. Smooth functions of few bodies lead."""
        pairs = [((0, n, 0),) for _ in self.numbers for n in range(PAIR_FUNCTIONS)]
        shells = [*pairs, *(function.shells for function in self.functions)]
        return np.tile([degree(each) ** -2 * 6.0 ** -len(each) for each in shells], len(self.numbers))


def degree(shells: tuple[Shell, ...]) -> float:
    """How finely a function resolves an atom's surroundings."""
    return sum(2.5 + n + 0.6 * ell for _, n, ell in shells)


def _by_degree(shells: list[Shell]) -> Iterator[tuple[Shell, ...]]:
    """Each choice of two or more shells, once."""
    shells = sorted(shells, key=lambda shell: (degree((shell,)), shell))
    waiting: list[tuple[float, tuple[int, ...]]] = [(degree((shells[0],)), (0,))]
    while waiting:
        _, chosen = heapq.heappop(waiting)
        if len(chosen) > 1:
            yield tuple(sorted(shells[index] for index in chosen))
        for further in ((*chosen, chosen[-1]), (*chosen[:-1], chosen[-1] + 1)):
            if len(further) <= MAX_RANK and further[-1] < len(shells):
                heapq.heappush(waiting, (degree(tuple(shells[index] for index in further)), further))


def _invariants(shells: tuple[Shell, ...]) -> list[dict[Product, float]]:
    """They depend only on the l of each shell, and on which shells are the same."""
    distinct = sorted(set(shells))
    return [
        {tuple((*distinct[shell], m) for shell, _, m in factors): value for factors, value in terms.items()}
        for terms in _couplings(tuple((distinct.index(shell), shell[2]) for shell in shells))
    ]


@cache
def _couplings(shells: tuple[tuple[int, int], ...]) -> list[dict[tuple[tuple[int, int, int], ...], float]]:
    """A sum of products whose m add up to zero is invariant if the raising operator takes it to nothing."""
    total = sum(ell for _, ell in shells)
    if total % 2 or 2 * max(ell for _, ell in shells) > total:
        return []
    choices = product(*([(shell, ell, m) for m in range(-ell, ell + 1)] for shell, ell in shells))
    products = sorted({tuple(sorted(each)) for each in choices if not sum(m for *_, m in each)})
    raised: dict[object, Array] = {None: np.zeros(len(products))}
    for column, factors in enumerate(products):
        for place, (shell, ell, m) in enumerate(factors):
            result = tuple(sorted([*factors[:place], (shell, ell, m + 1), *factors[place + 1 :]]))
            raised.setdefault(result, np.zeros(len(products)))[column] += (ell * (ell + 1) - m * (m + 1)) ** 0.5
    operator = np.array(list(raised.values()))
    # The projector's columns, taken in order, are the same on every machine. A solver's null vectors are not.
    left, found = np.eye(len(products)) - np.linalg.pinv(operator, rcond=1e-9) @ operator, []
    for column in range(len(products)):
        if left[column, column] > 1e-6:
            vector = left[column] / left[column, column] ** 0.5
            left -= np.outer(vector, vector)
            terms: dict[tuple[tuple[int, int, int], ...], float] = {}
            for factors, value in zip(products, vector.tolist(), strict=True):
                # Turning each m round gives the complex conjugate, which has the same real part.
                key = min(factors, tuple(sorted((shell, ell, -m) for shell, ell, m in factors)))
                terms[key] = terms.get(key, 0) + value
            found.append({key: value for key, value in terms.items() if abs(value) > 1e-9})
    return found
