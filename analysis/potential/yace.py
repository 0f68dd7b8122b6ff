"""A fitted potential as the .yace file that LAMMPS's `pair_style pace` reads."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from analysis.potential.basis import PAIR_FUNCTIONS, POWER, Array, Basis, Product

CORE_WIDTH, CORE_STRENGTH = 0.2, 1.0
"""The core takes over within this share of its radius, and is this many times the screened nuclear repulsion. A steeper
wall would make MD at an ordinary time step gain energy."""


def text(basis: Basis, symbols: Sequence[str], coefficients: Array, offsets: Array, cores: Array | None = None) -> str:
    """`offsets` are the energies of lone atoms. Below its length in `cores`, a pair goes over into ZBL repulsion."""
    by_element, elements = coefficients.reshape(len(symbols), -1), range(len(symbols))
    functions = [list(_functions(basis, element, by_element[element])) for element in elements]
    # LAMMPS computes all densities up to the highest n and l that the file declares.
    radial = max([1, *(max(each["ns"]) for own in functions for each in own if each["rank"] > 1)])
    angular = max(max(each["ls"]) for own in functions for each in own)
    linear = {"ndensity": 1, "FS_parameters": [1, 1], "npoti": "FinnisSinclair"}
    lines = [
        f"elements: {json.dumps(list(symbols))}",
        f"E0: {_rounded(offsets)}",
        "deltaSplineBins: 0.002",
        "embeddings:",
    ]
    lines += [f"  {i}: {json.dumps(linear | {'rho_core_cutoff': 1e9, 'drho_core_cutoff': 1})}" for i in elements]
    lines.append("bonds:")
    for i in elements:
        for j in elements:
            bond = {"nradmax": radial, "lmax": angular, "nradbasemax": PAIR_FUNCTIONS, "radbasename": "ChebPow"}
            mixing = [[_rounded(basis.mixing[:, n])] * (angular + 1) for n in range(radial)]
            reach = {"radparameters": [POWER], "radcoefficients": mixing, "rcut": basis.cutoff, "dcut": 0.3}
            core = {"prehc": 0, "lambdahc": 0, "rcut_in": 0, "dcut_in": 1e-5, "inner_cutoff_type": "distance"}
            if cores is not None:
                radius = {"rcut_in": cores[i, j], "dcut_in": CORE_WIDTH * cores[i, j]}
                core = {"prehc": CORE_STRENGTH, "lambdahc": 0, **radius, "inner_cutoff_type": "zbl"}
            lines.append(f"  [{i}, {j}]: {json.dumps(bond | reach | core)}")
    lines.append("functions:")
    for element, own in enumerate(functions):
        lines += [f"  {element}:", *(f"    - {json.dumps(each, separators=(', ', ': '))}" for each in own)]
    return "\n".join([*lines, ""])


def _rounded(values: Sequence[float] | Array) -> list[float]:
    return [float(f"{value:.12g}") for value in values]


def _functions(basis: Basis, element: int, coefficients: Array) -> Iterator[dict[str, Any]]:
    """Functions of the same shells become one, since they share their products."""
    sums: dict[object, dict[Product, float]] = {}
    for other, own in enumerate(coefficients[: basis.pairs].reshape(-1, PAIR_FUNCTIONS)):
        for n, value in enumerate(basis.mixing @ own):
            sums[other, n] = {((other, n, 0, 0),): value}
    for index in np.flatnonzero(coefficients[basis.pairs :]):
        function = basis.functions[index]
        terms = sums.setdefault(function.shells, {})
        for factors, value in function.terms.items():
            terms[factors] = terms.get(factors, 0) + value * coefficients[basis.pairs + index]
    for terms in sums.values():
        others, ns, ls, _ = zip(*next(iter(terms)), strict=True)
        yield {
            "mu0": element,
            "rank": len(ls),
            "ndensity": 1,
            "num_ms_combs": len(terms),
            "mus": others,
            "ns": [n + 1 for n in ns],
            "ls": ls,
            "ms_combs": [m for factors in terms for *_, m in factors],
            "ctildes": _rounded(list(terms.values())),
        }
