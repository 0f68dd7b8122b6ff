"""From a trajectory to a few numbers per atom."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def power_spectrum(z: NDArray[np.floating]) -> Array:
    """One-sided power (frequencies, atoms) of z (frames, atoms) about each atom's time average.

    It is scaled so that, by Parseval's theorem, its sum over frequencies is the variance in Å².
    """
    frames = len(z)
    spectrum = np.fft.rfft(z - z.mean(axis=0), axis=0)
    power = spectrum.real**2 + spectrum.imag**2
    power[1 : (frames + 1) // 2] *= 2
    return np.asarray(power / frames**2)


def summarise(blocks: Iterable[NDArray[np.floating]]) -> dict[str, NDArray[np.float32]]:
    """Reduce consecutive blocks (frames, atoms, 3) of a trajectory, holding one at a time.

    Returns each atom's mean `positions` (atoms, 2) in the plane, its vibrational `energy` (the
    paper's S, which is the sum of `power_spectrum` and so the variance of z) and its
    mean squared `step` in z between frames, in Å².
    """
    count, mean, energy, step = 0, np.zeros(3), np.zeros(1), np.zeros(1)
    last = None
    for block in blocks:
        z, share = np.array(block[:, :, 2], dtype=float), len(block) / (count + len(block))
        shift = block.mean(axis=0, dtype=float) - mean
        energy = (1 - share) * (energy + share * shift[:, 2] ** 2) + share * z.var(axis=0)
        steps = np.diff(z, axis=0)
        step = step + np.einsum("ij,ij->j", steps, steps) + (0 if last is None else (z[0] - last) ** 2)
        count, mean, last = count + len(block), mean + share * shift, z[-1]
    summary = {"positions": mean[:, :2], "energy": energy, "step": step / max(1, count - 1)}
    return {name: values.astype(np.float32) for name, values in summary.items()}
