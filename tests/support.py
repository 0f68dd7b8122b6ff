"""A workspace that tests drive as a user would."""

import contextlib
import json
import os
import subprocess
import sys
import time
from functools import cached_property
from pathlib import Path

import psutil

from orchestrator.host.workspace import Workspace
from orchestrator.store import Store
from orchestrator.store.server import Server

BIN = Path(sys.executable).parent
CHECKOUT = Path(__file__).parents[1]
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
        hexworks("init", self.root, cwd="/")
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

    def write(self, template, **parameters):
        """A campaign file for stock lpad, which has no --set."""
        from orchestrator.validation import read_yaml

        content = read_yaml(self.root / template)
        content["spec"]["parameters"].update(parameters)
        (self.root / "workflows/mine.yaml").write_text(json.dumps(content))
        return "workflows/mine.yaml"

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
