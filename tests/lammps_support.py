"""What the tests of LAMMPS share."""

import threading

import numpy as np

from tests.support import wait_until


def when(condition, action):
    threading.Thread(target=lambda: (wait_until(condition, every=0.005), action()), daemon=True).start()


def eam_file(folder):
    """A made-up potential for copper, in the format of `pair_style eam`."""
    density, r = np.arange(200) * 0.01, np.arange(200) * 0.025
    fading = np.clip(1 - r / 4.5, 0, 1) ** 3
    values = np.concatenate([-2 * np.sqrt(density), 1.2 * fading, 0.5 * fading])
    head = "made up\n29 63.55 3.6 FCC\n200 0.01 200 0.025 4.5\n"
    (path := folder / "made-up.eam").write_text(head + "\n".join(map(str, values)) + "\n")
    return path
