"""Inputs and campaign files for the tests of sweeps."""

import json
import re

from tests.support import CHECKOUT
from workflows import PSEUDOPOTENTIALS

LIQUID = """
variable T index 2
variable seed index 1
lattice fcc 0.8
region box block 0 3 0 3 0 3
create_box 1 box
create_atoms 1 box
mass 1 1
include pair.lmp
velocity all create $T ${seed} mom yes
fix 1 all nve
thermo 10
dump 1 all custom 20 dump.txt id type x y z ix iy iz
run 200
"""
DIMER_MD = """
units metal
region box block 0 6 0 6 0 6
create_box 1 box
create_atoms 1 single 2 3 3
create_atoms 1 single $(2+v_r) 3 3
mass 1 1.008
pair_style morse 2.5
pair_coeff 1 1 4.7 1.9 0.74
timestep 0.0002
fix 1 all nve
dump 1 all atom 1 frames.dump
run 20
write_data last.data
"""
DIMER_FDF = """
NumberOfAtoms 2
NumberOfSpecies 1
%block ChemicalSpeciesLabel
1 1 H
%endblock ChemicalSpeciesLabel
LatticeConstant 6 Ang
AtomicCoordinatesFormat Ang
%block AtomicCoordinatesAndAtomicSpecies
0.0 0.0 0.0 1
0.74 0.0 0.0 1
%endblock AtomicCoordinatesAndAtomicSpecies
PAO.BasisSize SZ
Mesh.Cutoff 40 Ry
"""


def write_inputs(folder):
    folder.mkdir(exist_ok=True)
    pair = "pair_style lj/cut 2.5\npair_coeff 1 1 1 1\n"
    for name, text in {"in.liquid": LIQUID, "pair.lmp": pair, "in.md": DIMER_MD, "dft.fdf": DIMER_FDF}.items():
        (folder / name).write_text(text)
    (folder / "H.psf").write_bytes((PSEUDOPOTENTIALS / "H.psf").read_bytes())
    return folder


def write_campaign(root, **parameters):
    spec = {"kind": "sweep", "parameters": {"name": "mine", **parameters}}
    (root / "workflows/mine.yaml").write_text(json.dumps({"spec": spec}))
    return "workflows/mine.yaml"


def captions(lab, name):
    return re.findall("<figcaption>.*?</b> (.*?)\n", (lab.root / "results" / name / "report.html").read_text())


def commands(page, section=0):
    """The commands of a tutorial: those before its SLURM part, or those of that part."""
    text = (CHECKOUT / "docs/tutorials" / page).read_text().split("\n## On SLURM")[section]
    return "\n".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
