"""The sum of each basis function over a structure's atoms, and its gradient: the rows of a linear fit."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray
from scipy.sparse import csr_array

from analysis.potential.basis import Array, Basis

_ATOMS_AT_ONCE = 8


class Pairs(NamedTuple):
    """Each atom with each of its neighbours within the cutoff, in order of the first."""

    first: NDArray[np.intp]
    second: NDArray[np.intp]
    vectors: Array


def harmonics(directions: Array, highest: int) -> tuple[Array, Array]:
    """The real and, at -m, the imaginary part of each Y_lm, with Y_00 = 1; and their gradients on the unit sphere."""
    values, slopes = np.zeros((len(directions), (highest + 1) ** 2)), np.zeros((len(directions), 3, (highest + 1) ** 2))
    round_, z = directions[:, 0] + 1j * directions[:, 1], directions[:, 2]
    for ell in range(highest + 1):
        series = np.eye(ell + 1)[ell]
        for m in range(ell + 1):
            size = (-1) ** m * ((2 * ell + 1) * math.factorial(ell - m) / math.factorial(ell + m)) ** 0.5
            polar = size * legendre.legval(z, series)
            series = legendre.legder(series)
            along_x = m * round_ ** max(m - 1, 0) * polar
            value = round_**m * polar
            slope = np.stack([along_x, 1j * along_x, size * round_**m * legendre.legval(z, series)], axis=1)
            middle = ell * (ell + 1)
            values[:, middle - m], slopes[..., middle - m] = value.imag, slope.imag
            values[:, middle + m], slopes[..., middle + m] = value.real, slope.real
    return values, slopes - directions[..., None] * np.einsum("px,pxc->pc", directions, slopes)[:, None]


class _Polynomials:
    """The slope of each function along each real density, from the products that lack one factor."""

    def __init__(self, basis: Basis) -> None:
        shape = (len(basis.numbers), basis.radial, (basis.angular + 1) ** 2)
        self.channels = math.prod(shape)

        @cache
        def parts(element: int, n: int, ell: int, m: int) -> list[tuple[int, complex]]:
            """A complex density in the real ones. That of -m is (-1)^m times the conjugate of that of m."""
            middle, sign = (element * shape[1] + n) * shape[2] + ell * (ell + 1), (-1) ** m if m < 0 else 1
            return [(middle + abs(m), sign), (middle - abs(m), sign * math.copysign(1, m) * 1j)][: 2 if m else 1]

        rests: dict[tuple[tuple[int, int, int, int], ...], int] = {}
        entries = [
            (row * self.channels + channel, rests.setdefault(factors[:place] + factors[place + 1 :], len(rests)), v * w)
            for row, function in enumerate(basis.functions)
            for factors, v in function.terms.items()
            for place, factor in enumerate(factors)
            for channel, w in parts(*factor)
        ]
        rows, columns, values = map(np.array, zip(*entries, strict=True))
        self.filled, rows = np.unique(rows, return_inverse=True)
        # Each value is real or imaginary, so it takes one part of its product.
        self.matrix = csr_array(
            (values.real - values.imag, (rows, columns + len(rests) * (values.imag != 0))),
            shape=(len(self.filled), 2 * len(rests)),
        )
        factors = sorted({factor for rest in rests for factor in rest})
        self.to_complex = np.zeros((len(factors), self.channels), complex)
        for row, factor in enumerate(factors):
            for channel, weight in parts(*factor):
                self.to_complex[row, channel] = weight
        places, longest = {factor: place for place, factor in enumerate(factors)}, max(map(len, rests))
        self.rests = np.array([[places[each] for each in rest] + [-1] * (longest - len(rest)) for rest in rests]).T
        self.ranks = np.array([len(function.shells) for function in basis.functions])

    def slopes(self, densities: Array) -> Array:
        """(nonzero slopes, atoms), to be put at `filled` of (functions, channels)."""
        factors = np.vstack([self.to_complex @ densities.T, np.ones(len(densities))])
        products = np.asarray(math.prod(factors[each] for each in self.rests))
        return np.asarray(self.matrix @ np.vstack([np.real(products), np.imag(products)]))


_polynomials = cache(_Polynomials)


def rows(basis: Basis, numbers: NDArray[np.integer], pairs: Pairs) -> Array:
    """(1 + 3 atoms, functions of all elements): times the coefficients, the energy and then each atom's force."""
    polynomials, kinds, count = _polynomials(basis), np.searchsorted(basis.numbers, numbers), len(numbers)
    found = np.zeros((1 + 3 * count, len(basis.numbers), basis.width))
    energy, forces = found[0], found[1:].reshape(count, 3, -1, basis.width)
    starts, dense = (
        np.searchsorted(pairs.first, np.arange(count + 1)),
        np.zeros((len(basis.functions), polynomials.channels)),
    )
    for block in range(0, count, _ATOMS_AT_ONCE):
        atoms = range(block, min(count, block + _ATOMS_AT_ONCE))
        near = slice(starts[block], starts[atoms.stop])
        values, slopes = _of_neighbours(basis, kinds[pairs.second[near]], pairs.vectors[near])
        own = [slice(starts[atom] - near.start, starts[atom + 1] - near.start) for atom in atoms]
        densities = np.array([values[each].sum(axis=0) for each in own])
        nonzero = polynomials.slopes(densities[:, basis.pairs :])
        for place, (atom, each) in enumerate(zip(atoms, own, strict=True)):
            dense.flat[polynomials.filled] = nonzero[:, place]
            energy[kinds[atom], : basis.pairs] += densities[place, : basis.pairs]
            energy[kinds[atom], basis.pairs :] += dense @ densities[place, basis.pairs :] / polynomials.ranks
            # In a small cell, several neighbours are images of one atom.
            moved, which = np.unique([atom, *pairs.second[near][each]], return_inverse=True)
            shares = np.eye(len(moved))[which[0]] - np.eye(len(moved))[which[1:]]
            pulls = np.tensordot(shares.T, slopes[each], 1).reshape(3 * len(moved), -1)
            through = np.hstack([pulls[:, : basis.pairs], pulls[:, basis.pairs :] @ dense.T])
            forces[moved, :, kinds[atom]] += through.reshape(len(moved), 3, -1)
    return found.reshape(len(found), -1)


def _of_neighbours(basis: Basis, kinds: NDArray[np.intp], vectors: Array) -> tuple[Array, Array]:
    """What each neighbour adds to the pair functions and to the real densities, and the gradient of that."""
    lengths = np.linalg.norm(vectors, axis=1)
    directions, is_kind = vectors / lengths[:, None], np.eye(len(basis.numbers))[kinds]
    radial, outward = (is_kind[..., None] * (each @ basis.mixing)[:, None] for each in basis.primitives(lengths))
    angular, sideways = harmonics(directions, basis.angular)
    few, few_outward = (
        each[..., : basis.radial].reshape(-1, basis.radial * len(basis.numbers)) for each in (radial, outward)
    )
    width = few.shape[1] * angular.shape[1]
    values = [radial.reshape(-1, basis.pairs), (few[..., None] * angular[:, None]).reshape(-1, width)]
    along = [outward.reshape(-1, basis.pairs), (few_outward[..., None] * angular[:, None]).reshape(-1, width)]
    slopes = directions[..., None] * np.hstack(along)[:, None]
    turning = (few / lengths[:, None])[:, None, :, None] * sideways[:, :, None]
    slopes[..., basis.pairs :] += turning.reshape(-1, 3, width)
    return np.hstack(values), slopes
