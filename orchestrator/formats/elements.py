"""An atom's element, from what files say of it. Each function raises ValueError where it would have to guess."""

import re

from ase.data import atomic_masses, atomic_numbers, chemical_symbols

SYMBOLS = frozenset(chemical_symbols[1:])
NATURAL = frozenset([*chemical_symbols[1:84], "Th", "U"])
"""Up to bismuth. The other elements have no agreed mass, and are not to be expected unless they are spelt out."""


def of_label(label: str) -> int:
    """From an atomic number, or a symbol in any letter case, perhaps numbered: `6`, `c`, `C12`."""
    if label.isdigit() and 0 < int(label) < len(chemical_symbols):
        return int(label)
    symbol = re.sub(r"_?\d+$", "", label).capitalize()
    if symbol not in SYMBOLS:
        raise ValueError(f"{label[:20]!r} is no element")
    return int(atomic_numbers[symbol])


def of_mass(mass: float) -> int:
    """From a mass in u, which may be rounded. The 14.03 of a united CH2 is no nitrogen."""
    decimals = len(f"{mass:.6f}".rstrip("0").partition(".")[2])
    tolerance = max(0.5 * 10.0**-decimals, 0.012, 2e-4 * mass)
    near = [number for number in map(atomic_numbers.get, NATURAL) if abs(atomic_masses[number] - mass) <= tolerance]
    if len(near) != 1:
        raise ValueError(f"the mass {mass:g} is not that of one element")
    return int(near[0])
