"""A fitted tight-binding model, as plain arrays. Predicting needs nothing else."""

import multiprocessing
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from analysis.gap.hamiltonian import BOND, Array, Terms, terms
from analysis.gap.skeleton import Skeleton
from analysis.gap.tight_binding import Solution

GAP = np.array([[-1.0, 1.0]])
GAP_EV_PER_ANGSTROM = 4.0
"""How far a gap may move per Å of bond distortion (RMS). Training flakes are ideal, so this is a
stated allowance, not a fitted one."""
_MAX_CORES, _LARGE, _CHUNK = 8, 1000, 10


@dataclass(frozen=True)
class GapPredictor:
    """Parameters, their covariance, and the error (eV) that no choice of parameters removes."""

    parameters: Array
    covariance: Array
    floor_ev: Array

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> GapPredictor:
        """From a stored model, which may hold other arrays too."""
        return cls(arrays["parameters"], arrays["covariance"].astype(float), arrays["floor_ev"])

    def gap_and_slopes(self, terms: Terms) -> tuple[float, Array]:
        """The gap in eV, and its derivative in each parameter."""
        solution = Solution(terms, self.parameters)
        return solution.gap_ev, solution.slopes(GAP)[0]

    def predict(self, terms: Terms) -> tuple[float, float]:
        """The gap and its standard deviation, in eV."""
        gap, slopes = self.gap_and_slopes(terms)
        ends = terms.flake.positions[terms.bonds[:, terms.bonds[1] < terms.flake.size]]
        distortion = np.mean((np.linalg.norm(ends[0] - ends[1], axis=1) - BOND) ** 2)
        variance = slopes @ self.covariance @ slopes + self.floor_ev**2 + GAP_EV_PER_ANGSTROM**2 * distortion
        return gap, float(np.sqrt(variance))

    def predict_many(self, flakes: Sequence[Skeleton]) -> Iterator[tuple[float, float]]:
        """`predict` for each, in order, on a few cores. Large flakes go one at a time, to bound the memory."""
        cores = min(_MAX_CORES, len(os.sched_getaffinity(0)))
        if max((flake.size for flake in flakes), default=0) > _LARGE:
            with threadpool_limits(cores):
                yield from map(self._predict_flake, flakes)
        elif (workers := min(cores, len(flakes) // _CHUNK)) > 1:
            # Any other way to start them would import everything again, the caller's script included.
            with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
                yield from pool.map(self._predict_flake, flakes, chunksize=_CHUNK)
        else:
            yield from map(self._predict_flake, flakes)

    def _predict_flake(self, flake: Skeleton) -> tuple[float, float]:
        return self.predict(terms(flake))

    def expected_error(self, slopes: Array) -> float:
        """The mean absolute error (eV) to expect on flakes with these slopes (flakes, parameters)."""
        variance = (slopes @ self.covariance * slopes).sum(axis=1) + self.floor_ev**2
        return float(np.sqrt(2 / np.pi * variance).mean())

    def most_informative(self, slopes: Array, costs: Array) -> Iterator[int]:
        """The rows of slopes (candidates, parameters), in the order in which to compute them.

        Each pick is the one whose gap would most reduce the mean variance over all candidates for
        its cost, given the picks before it.
        """
        covariance, second_moment = self.covariance.copy(), slopes.T @ slopes
        picks: list[int] = []
        for _ in slopes:
            reach = slopes @ covariance
            variance = (reach * slopes).sum(axis=1) + self.floor_ev**2
            gain = (reach @ second_moment * reach).sum(axis=1) / variance / costs
            gain[picks] = -1
            picks.append(pick := int(gain.argmax()))
            covariance -= np.outer(reach[pick], reach[pick]) / variance[pick]
            yield pick
