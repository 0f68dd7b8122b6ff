"""The LAMMPS scripts that go with a potential. They run in a folder that also holds its files."""

from collections.abc import Sequence

POTENTIAL = "potential.yace"
DOUBTS = tuple(f"doubt-{number}.yace" for number in range(1, 5))
"""Each is a change of the potential that its frames cannot rule out. Where their forces are large, it is unsure."""


def loading(symbols: Sequence[str]) -> list[str]:
    """The two lines that load the potential, for atom types in this order."""
    return ["pair_style pace", f"pair_coeff * * {POTENTIAL} {' '.join(symbols)}"]


def dynamics(symbols: Sequence[str]) -> str:
    """Every `every` steps it writes a frame and a line of doubts.txt, and it ends once the doubt is over `limit`."""
    files = list(enumerate((POTENTIAL, *DOUBTS), 1))
    lines = [
        "units metal",
        "read_data structure.data",
        "neighbor 1.0 bin",
        "pair_style hybrid/overlay" + " pace" * len(files),
    ]
    lines += [f"pair_coeff * * pace {number} {name} {' '.join(symbols)}" for number, name in files]
    lines += [f"pair_modify pair pace {number} compute no" for number, _ in files]
    lines += [
        "pair_modify pair pace 1 compute yes",
        "thermo_style custom step temp pe etotal",
        # A structure that is far from relaxed would be thrown into the core by its first swing.
        "minimize 0 3 4 8",
        "reset_timestep 0",
        "timestep ${timestep}",
        # Half of the kinetic energy goes into the bonds at once.
        "velocity all create $(2*v_kelvin) ${seed} dist gaussian mom yes",
        # No sound run comes near the limit. One that blows up keeps its atoms until it is next looked at.
        "fix move all nve/limit 0.3",
        # Unlike `fix langevin`, this bath adds no forces, which would count as doubt.
        "fix bath all temp/csld ${kelvin} ${kelvin} ${damping} ${seed}",
        "variable sample loop ${samples}",
        "label sample",
        "run ${every} post no",
        "write_dump all custom frames.dump id xu yu zu modify sort id append yes format float %.6f",
        "variable energy equal $(etotal)",
        "variable worst equal 0",
        "variable total equal 0",
    ]
    for number, _ in files[1:]:
        lines += [f"pair_modify pair pace {number - 1} compute no", f"pair_modify pair pace {number} compute yes"]
        lines += ["run 0 post no", f"variable worst equal $(v_worst+fmax^2/{len(DOUBTS)})"]
        lines.append(f"variable total equal $(v_total+fnorm^2/{len(DOUBTS)})")
    lines += [f"pair_modify pair pace {len(files)} compute no", "pair_modify pair pace 1 compute yes"]
    lines += [
        'print "$(time) ${energy} $(sqrt(v_worst)) ${total}" append doubts.txt screen no',
        'if "$(sqrt(v_worst)) > ${limit}" then "jump SELF done"',
        "next sample",
        "jump SELF sample",
        "label done",
        "run 0 post no",
    ]
    return "\n".join([*lines, ""])


def relaxation(symbols: Sequence[str]) -> str:
    """`free` has an x, y or z for each cell vector that may change its length."""
    cell = {axes: " ".join(f"{axis} 0" for axis in axes) for axes in ("x", "y", "z", "xy", "xz", "yz", "xyz")}
    lines = ["units metal", "read_data structure.data", *loading(symbols), "thermo_style custom step pe fmax"]
    lines += [
        f'if "${{free}} == {axes}" then "fix cell all box/relax {words} vmax 0.002"' for axes, words in cell.items()
    ]
    return "\n".join([*lines, *["minimize 0 1e-3 2000 20000"] * 3, ""])


def evaluation(symbols: Sequence[str]) -> str:
    """The forces and energy of each frame of frames.dump, by the potential and then by each of its doubts."""
    lines = ["units metal", "region box prism 0 20 0 20 0 20 0 0 0", f"create_box {len(symbols)} box", "mass * 1"]
    lines += ["neighbor 0 bin", "thermo_style custom step pe", "thermo 1", 'thermo_modify format float "%.8f"']
    for name in (POTENTIAL, *DOUBTS):
        lines += ["pair_style pace", f"pair_coeff * * {name} {' '.join(symbols)}"]
        lines.append(f"dump forces all custom 1 {name}.bin id fx fy fz")
        lines += ["rerun frames.dump dump x y z box yes replace no purge yes add keep", "undump forces"]
    return "\n".join([*lines, ""])
