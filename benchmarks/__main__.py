"""`python -m benchmarks [--full] [NAME...]` runs each benchmark beside its peer, and prints one table."""

import os
import sys
from importlib import import_module

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
NAMES = ["campaign", "orchestration", "sweep", "siesta", "siesta_sweep", "lammps", "reduction", "reanalysis", "irprop"]
NAMES += ["potential", "peers", "commands"]
"""The others, such as `chaos` and `pilot`, run only when they are named."""

rows = []
for name in [word for word in sys.argv[1:] if word != "--full"] or NAMES:
    print(f"## {name}", flush=True)
    rows += import_module(f"benchmarks.{name}").run(quick="--full" not in sys.argv) or []
if rows:
    print("\n| Work | Peer | Peer's cost | Ours | Ratio | Note |\n|---|---|---|---|---|---|", *rows, sep="\n")
