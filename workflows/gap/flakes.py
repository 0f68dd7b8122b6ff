"""Hydrogen-terminated graphene flakes with hBN domains. Lengths are in Å; flakes lie in z = 0."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from ase import Atoms
from numpy.typing import NDArray
from scipy.spatial import KDTree

BOND = 1.42
HYDROGEN_BOND = 1.09
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Lattice:
    """`rows` rows of hexagons, alternately `columns` and `columns + 1` long.

    Lattice(9, 7) is C166H34 and Lattice(5, 4) is C62H20. A domain is a mask over the sites.
    """

    rows: int
    columns: int

    @cached_property
    def _grid(self) -> NDArray[np.int64]:
        """Sites (n, 2) in steps of half a hexagon's width and half a bond, sorted by x, then y."""
        corners = [(0, 2), (1, 1), (1, -1), (0, -2), (-1, -1), (-1, 1)]
        sites = [
            (2 * column - (length - 1) + dx, 3 * row + dy)
            for row in range(self.rows)
            for length in [self.columns + row % 2]
            for column in range(length)
            for dx, dy in corners
        ]
        return np.unique(sites, axis=0)

    @cached_property
    def sites(self) -> NDArray[np.float64]:
        """Positions (n, 2) of the heavy atoms, centred on the origin."""
        return np.asarray((self._grid - [0, 1.5 * (self.rows - 1)]) * [BOND * 3**0.5 / 2, BOND / 2])

    @cached_property
    def boron_sites(self) -> Mask:
        """The sublattice that boron takes: the lower end of each vertical bond."""
        return np.asarray(self._grid[:, 1] % 3 == 2)

    @cached_property
    def _mirror(self) -> NDArray[np.intp]:
        return np.asarray(KDTree(self.sites).query(self.sites * [-1, 1])[1])

    @cached_property
    def _hydrogens(self) -> NDArray[np.float64]:
        tree = KDTree(self.sites)
        outward = [
            (site, 3 * site - self.sites[near].sum(axis=0))
            for site, near in zip(self.sites, tree.query_ball_point(self.sites, 1.1 * BOND), strict=True)
            if len(near) == 3
        ]
        return np.array([site + HYDROGEN_BOND * away / np.linalg.norm(away) for site, away in outward])

    def atoms(self, domain: Mask) -> Atoms:
        """The flake with BN on the sites of `domain`: heavy atoms in site order, then hydrogens."""
        numbers = np.where(domain, np.where(self.boron_sites, 5, 7), 6)
        plane = np.vstack([self.sites, self._hydrogens])
        return Atoms(
            numbers=[*numbers, *[1] * len(self._hydrogens)],
            positions=np.column_stack([plane, np.zeros(len(plane))]),
        )

    def is_neutral(self, domain: Mask) -> bool:
        """Whether the domain holds boron, and as much nitrogen."""
        return bool(0 < 2 * np.count_nonzero(domain & self.boron_sites) == np.count_nonzero(domain))

    def distinct(self, domains: Iterable[Mask]) -> Iterator[Mask]:
        """Each neutral domain once, as the same one of its two mirror twins, which share a gap."""
        seen = set()
        for domain in filter(self.is_neutral, domains):
            key = max(domain.tobytes(), domain[self._mirror].tobytes())
            if key not in seen:
                seen.add(key)
                yield np.frombuffer(key, dtype=bool)

    def _strips(self, whole_chains: bool) -> list[list[list[Mask]]]:
        """By axis, then by size, then by place: the strips of sites whose crossings are the rectangles."""
        x, y = self._grid.T
        columns, rows = (np.unique(axis, return_inverse=True)[1] for axis in (x, (y + 2) // 3 if whole_chains else y))
        widest, highest = columns.max() + 1, rows.max() + 1
        widths = [width for width in range(1, widest + 1) if not whole_chains or width % 2 == 0 or width == widest]
        return [
            [[(start <= line) & (line < start + size) for start in range(line.max() + 2 - size)] for size in sizes]
            for line, sizes in ((columns, widths), (rows, range(1, highest + 1)))
        ]

    @cached_property
    def _families(self) -> dict[bool, list[list[list[Mask]]]]:
        return {whole_chains: self._strips(whole_chains) for whole_chains in (False, True)}

    def rectangles(self, whole_chains: bool = False) -> Iterator[Mask]:
        """Every rectangle, neutral or not.

        With `whole_chains`, only those of whole zigzag chains, across an even number of columns or all of them.
        """
        across, up = (
            sorted((strip for places in sizes for strip in places), key=lambda strip: self.sites[strip, axis].min())
            for axis, sizes in enumerate(self._families[whole_chains])
        )
        return (x & y for x in across for y in up)

    def random_rectangle(self, rng: np.random.Generator, whole_chains: bool = False) -> Mask:
        """Width and height from flat distributions up to the whole flake, then a random place."""
        domain = np.ones(len(self.sites), dtype=bool)
        for sizes in self._families[whole_chains]:
            places = sizes[rng.integers(len(sizes))]
            domain &= places[rng.integers(len(places))]
        return domain

    def random_disc(self, rng: np.random.Generator, largest: float = 1.0) -> Mask:
        """A disc about any point, with a radius up to `largest` times half the flake's diagonal."""
        corner = self.sites.max(axis=0)
        radius = rng.uniform(BOND, max(BOND, largest * float(np.linalg.norm(corner))))
        return np.asarray(np.linalg.norm(self.sites - rng.uniform(-corner, corner), axis=1) < radius)

    def random_patches(self, rng: np.random.Generator) -> Mask:
        """Two or three neutral domains, each a rectangle or a disc, that do not overlap."""
        domain = np.zeros(len(self.sites), dtype=bool)
        wanted, placed = rng.integers(2, 4), 0
        for _ in range(200):
            patch = self.random_disc(rng, 0.6) if rng.random() < 0.5 else self.random_rectangle(rng)
            if placed < wanted and self.is_neutral(patch) and not (patch & domain).any():
                domain |= patch
                placed += 1
        return domain & (placed > 1)

    def margins(self, domain: Mask) -> list[float]:
        """The paper's six geometric inputs: four distances to the edges, then width and height."""
        low, high = self.sites[domain].min(axis=0), self.sites[domain].max(axis=0)
        edges = [*(low - self.sites.min(axis=0)), *(self.sites.max(axis=0) - high)]
        return [round(float(length), 6) for length in (*edges, *(high - low))]
