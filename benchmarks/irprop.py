"""Our iRPROP beside FANN's, on Method 1's network: 166/100/1 with 800 flakes. Needs Debian's python3-fann2."""

import subprocess
from collections.abc import Iterator

import numpy as np

from analysis.gap.descriptors import site_codes
from analysis.irprop import IRpropRegressor
from benchmarks import flakes
from benchmarks.common import Row, scratch, timed
from workflows.gap.selection import of_the_paper

FANN = """
import sys, time
from fann2 import libfann
data, net = libfann.training_data(), libfann.neural_net()
data.read_train_from_file(sys.argv[1])
net.create_standard_array([166, 100, 1])
net.set_activation_function_hidden(libfann.SIGMOID)
net.set_activation_function_output(libfann.SIGMOID)
net.set_training_algorithm(libfann.TRAIN_RPROP)
started = time.process_time()
errors = [net.train_epoch(data) for _ in range(int(sys.argv[2]))]
print(time.process_time() - started, errors[-1])
"""


def run(quick: bool) -> Iterator[Row]:
    """On the training flakes of workflows/paper/gap.yaml."""
    epochs, samples = 300 if quick else 1000, flakes.shipped(of_the_paper()["train"])
    inputs = np.array([site_codes(each.inputs["species"]) for each in samples])
    targets = np.array([each.result["gap_ev"] for each in samples])
    with timed() as cost:
        ours = IRpropRegressor(100, 4.0, epochs, target_mse=0).fit(inputs, targets)
    with scratch() as folder:
        rows = (f"{' '.join(map(str, row))}\n{gap / ours.scale_}\n" for row, gap in zip(inputs, targets, strict=True))
        (folder / "data").write_text("800 166 1\n" + "".join(rows))
        said = subprocess.run(
            ["/usr/bin/python3", "-c", FANN, folder / "data", str(epochs)], capture_output=True, check=False
        )
    if said.returncode:
        print("FANN did not run, so this row is left out. Install Debian's python3-fann2.")
        return
    seconds, error = map(float, said.stdout.split())
    note = f"MSE after {epochs} epochs: {error:.1e} and {ours.mse_:.1e}"
    yield Row("An epoch of iRPROP", "ms", "FANN", 1e3 * seconds / epochs, 1e3 * cost.cpu / epochs, note)
