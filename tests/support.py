"""A workspace that tests drive as a user would."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
import time
from functools import cached_property
from pathlib import Path

import psutil

from orchestrator.api import CampaignResults
from orchestrator.cli.init import init
from orchestrator.host.workspace import Workspace
from orchestrator.store import Store
from orchestrator.store.server import Server

BIN = Path(sys.executable).parent
CHECKOUT = Path(__file__).parents[1]
MPI_SIESTA = CHECKOUT / ".conda/mpi-siesta/bin/siesta"
SITE_LAMMPS = {"command": "/usr/bin/lmp", "potentials": "/usr/share/lammps/potentials"}
SELFTEST = "workflows/selftest.yaml"
VACANCY = "workflows/demo-vacancy.yaml"
GAP = "workflows/demo-gap.yaml"
TINY_VACANCY = {
    "sample_ps": 1,
    "sheets": {
        "train": {"count": 6, "rows": 10, "columns": 5, "max_defects": 2},
        "test": {"count": 2, "rows": 14, "columns": 7, "max_defects": 2},
    },
    "paper": {"meshes": [5]},
    "detector": {"maps": 40},
}
TINY_GAP = {
    "flakes": {"train": {"count": 4, "rows": 3, "columns": 1}, "test": {"count": 2, "rows": 3, "columns": 1}},
    "dft": {"basis": "sz", "mesh_cutoff_ry": 40, "vacuum": 6},
    "networks": {"starts": 2, "hidden": [5], "max_epochs": 50},
}
TOY = """
import os, signal, time
from pathlib import Path
import numpy as np
from orchestrator.campaign import Campaign, Job
from orchestrator.engines.wait import Wait
from orchestrator.models import Model
from workflows.selftest import SelftestParameters

HERE = Path(__file__).parent


def once(name):
    first = not (HERE / name).exists()
    (HERE / name).touch()
    return first


class Writes(Wait):
    bulk_files = ("*.dump",)

    def run(self, attempt):
        attempt.folder.mkdir(parents=True)
        (attempt.folder / "big.dump").write_text(f"{self.result['value']:<10000}")
        return super().run(attempt)


class Parameters(SelftestParameters):
    scale: float = 1.0


class Toy(Campaign):
    parameter_type = Parameters
    features_on_ranks = False

    def jobs(self):
        p = self.parameters
        return [Job({"index": i, "seed": p.seed, "scale": p.scale, "seconds": p.seconds}) for i in range(p.jobs)]

    @staticmethod
    def calculation(inputs):
        return Wait(inputs["seconds"], {"value": 1.0 * inputs["index"]}, [inputs["seed"], inputs["index"]])

    def train(self, data):
        values = [sample.features["value"] for sample in data.samples()]
        return [Model("mean", f"the mean of {len(values)} is {np.mean(values):g}", arrays={"values": np.array(values)})]

"""
WITH_FILES = """
@staticmethod
def calculation(inputs):
    return Writes(inputs["seconds"], {"value": 1.0 * inputs["index"]}, [inputs["seed"], inputs["index"]])

@staticmethod
def features(run):
    return {"value": 2 * float((run.folder / "big.dump").read_text())}
"""


def sets(**parameters):
    """--set options."""
    words = {key: value if isinstance(value, str) else json.dumps(value) for key, value in parameters.items()}
    return [word for key, value in words.items() for word in ("--set", f"{key}={value}")]


def wait_until(condition, seconds=120, every=0.05):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(every)
    return value


def hexworks(*arguments, cwd, status=0, **options):
    done = subprocess.run(
        [BIN / "hexworks", *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=900, **options
    )
    assert status is None or done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr or status is None, done.stderr
    return done


class Lab:
    def __init__(self, root):
        self.root, self.started = Path(root), []
        with contextlib.redirect_stdout(None):
            init(self.root)
        self.configure()

    def configure(self, **site):
        """Recovery is ten times quicker than by default."""
        site = {"lost_after_seconds": 6, "idle_seconds": 30, "min_free_gb": 0.01, **site}
        worker = {"name": "hexworks", "category": "", "query": "{}", "env": site}
        (self.root / "fw_config/my_fworker.yaml").write_text(json.dumps(worker))

    def __call__(self, *arguments, **options):
        return hexworks(*arguments, cwd=self.root, **options)

    def json(self, *arguments):
        return json.loads(self(*arguments).stdout)

    def write(self, template, file="workflows/mine.yaml", kind=None, /, **parameters):
        """A campaign file for stock lpad, which has no --set."""
        from orchestrator.validation import read_yaml

        content = read_yaml(self.root / template)
        content["spec"]["parameters"].update(parameters)
        content["spec"]["kind"] = kind or content["spec"]["kind"]
        (self.root / file).write_text(json.dumps(content))
        return file

    def campaign(self, source, name="toy", folder="workflows", **parameters):
        """A campaign in one file, whose class has `source` for the end of its body. Returns its campaign file."""
        (self.root / folder).mkdir(exist_ok=True)
        (self.root / folder / "toy.py").write_text(TOY + textwrap.indent(textwrap.dedent(source), "    "))
        return self.write(SELFTEST, f"{folder}/{name}.yaml", "toy.py", name=name, seconds=0, **parameters)

    def edit(self, old, new, file="workflows/toy.py"):
        text = (self.root / file).read_text()
        assert old in text
        (self.root / file).write_text(text.replace(old, new))

    def view(self, name="toy"):
        return CampaignResults(Workspace(self.root), self.store, name)

    def status(self, name="toy"):
        return self.view(name).status()

    def rows(self, name="toy"):
        return list(self.view(name).results())

    def attempts(self):
        """Changes whenever an engine runs."""
        return {job["_id"]: job["attempt"] for job in self.db.jobs.find({"state": "done"})}

    def spawn(self, *command, **options):
        with (self.root / "spawned.log").open("ab") as log:
            process = subprocess.Popen(
                list(map(str, command)), cwd=self.root, stdout=log, stderr=log, start_new_session=True, **options
            )
        self.started.append(process)
        return process

    def start(self, *arguments, **options):
        return self.spawn(BIN / "hexworks", *arguments, **options)

    def stock(self, script, wait=True):
        """Shell commands after `eval "$(hexworks env)"`."""
        process = self.spawn("bash", "-ec", f'eval "$({BIN}/hexworks env)"; {script}')
        if wait:
            assert process.wait(900) == 0, self.log()
        return process

    def run_with_crashes(self, after, *arguments):
        """Run a campaign under tests/crashing, and return the writes after which mongod was killed."""
        self("db", "start")
        (self.root / "crashes").mkdir()
        crashing = {"PYTHONPATH": CHECKOUT / "tests/crashing", "CRASH_WORKSPACE": self.root, "CRASH_AFTER": after}
        assert self.start("run", *arguments, env=os.environ | crashing).wait(600) == 0, self.log()
        return {path.name for path in (self.root / "crashes").iterdir()}

    def log(self):
        paths = [self.root / "spawned.log", *self.root.glob("logs/slurm-*.out"), *self.root.glob("slurm-*.out")]
        return "\n".join(path.read_text()[-3000:] for path in paths if path.exists())

    @cached_property
    def store(self):
        return Store.open(Workspace(self.root), patience=120)

    @property
    def db(self):
        return self.store.db

    @property
    def server(self):
        return Server(Workspace(self.root))

    def count(self, state, name="selftest"):
        return self.store.jobs.count(name, state)

    def state(self, name="selftest"):
        return (self.store.campaigns.find(name) or {}).get("state")

    def processes(self):
        """This workspace's workers, MPI ranks and engines."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                ours = process.environ().get("HEXWORKS_WORKSPACE") == str(self.root)
                if ours and process.name() != "mongod" and "orchestrator.launch.keeper" not in process.cmdline():
                    found.append(process)
        return found

    def engines(self):
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                found += [process] * (process.name() in ("lmp", "siesta"))
        return found

    def assert_complete(self, jobs, name="selftest"):
        """The campaign is complete, each job has one result, and nothing is left running or on disk."""
        (row,) = self.json("status", name, "--json")
        assert row["state"] == "completed", f"{row}\n{self.log()}"
        assert row["jobs"] == {"total": jobs, "done": jobs, "failed": 0, "running": 0, "waiting": 0}
        assert len({each["job_id"] for each in self.json("results", name)}) == jobs
        assert self.db.features.count_documents({"campaigns": name}) == jobs
        assert row["models"]
        assert all(len(list(folder.iterdir())) == 1 for folder in self.root.glob("runs/??/*"))
        wait_until(lambda: not self.processes(), 30)

    def close(self):
        for process in self.started:
            if process.poll() is None:
                os.killpg(process.pid, 9)
                process.wait()
        if "store" in vars(self):
            self.store.close()
        if (self.root / ".hexworks").exists():
            self.server.stop()
