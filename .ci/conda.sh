#!/usr/bin/env bash
# conda.sh PREFIX FILE: build a conda environment, without root and with or without a conda tool.
set -euo pipefail
prefix="$PWD/$1"

if [ "$(uname -m)" != x86_64 ]; then
    echo "error: this machine is $(uname -m), and conda-forge has the LAMMPS and OpenKIM models that hexworks" \
        "needs only for x86_64. Use an x86_64 machine or partition." >&2
    exit 2
fi

tool=$(command -v micromamba || command -v mamba || command -v conda || true)
if [ -z "$tool" ]; then
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    echo "No conda tool is on PATH; fetching micromamba."
    python3 -m pip install --quiet --target "$scratch/python" 'py-rattler>=0.10'
    PYTHONPATH="$scratch/python" python3 "$(dirname "$0")/get_micromamba.py" "$scratch/tool"
    tool="$scratch/tool/bin/micromamba"
fi

echo "Building $prefix. The first time, this takes a few minutes."
rm -rf "$prefix"
CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$tool" env create --quiet --prefix "$prefix" --file "$2"
