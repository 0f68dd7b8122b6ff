"""Finding flakes with a given gap."""

from collections.abc import Callable

import numpy as np
from ase import Atoms

from workflows.gap.flakes import Lattice, Mask

_FIRST, _PARENTS = 40, 8
_CLOSE_ENOUGH_EV = 0.01
_APART = 1e3
"""The distance, in Å of margins, between a rectangle and its inverse, whose gaps are unrelated."""


def closest(
    shape: Lattice, gap_of: Callable[[Atoms], float], target_ev: float, evaluations: int, count: int
) -> list[Mask]:
    """Rectangles of BN in graphene, and of graphene in BN, closest to the target first.

    The first few evaluations are spread over all domains. The rest go to the untried domains that
    are most like the best so far, until `count` of them are closer than any model can tell.
    """
    rng = np.random.default_rng(0)
    every = shape.rectangles() if len(shape.sites) <= 200 else (shape.random_rectangle(rng) for _ in range(30_000))
    rectangles = list(shape.distinct(every))
    # A large gap needs BN along both zigzag edges, which few rectangles give, so their inverses are tried too.
    domains = list(shape.distinct([*rectangles, *(~domain for domain in rectangles)]))
    places = np.array(
        [[*shape.margins(domain), 0] for domain in rectangles]
        + [[*shape.margins(~domain), _APART] for domain in domains[len(rectangles) :]]
    )
    # Large gaps need BN on nearly all of the flake, so sizes are sampled evenly.
    _, size, alike = np.unique(np.count_nonzero(domains, axis=1), return_inverse=True, return_counts=True)
    queue = rng.choice(
        len(domains), min(len(domains), evaluations // 3, _FIRST), replace=False, p=1 / alike[size] / len(alike)
    )
    misses = np.full(len(domains), np.inf)
    while len(queue):
        for index in queue:
            misses[index] = abs(gap_of(shape.atoms(domains[index])) - target_ev)
        untried = np.flatnonzero(np.isinf(misses))
        if not len(untried) or len(domains) - len(untried) >= evaluations or (misses < _CLOSE_ENOUGH_EV).sum() >= count:
            break
        distances = np.abs(places[untried] - places[np.argsort(misses)[:_PARENTS], None]).sum(axis=2)
        queue = untried[np.unique(distances.argmin(axis=1))]
    return [domains[index] for index in np.argsort(misses) if np.isfinite(misses[index])]
