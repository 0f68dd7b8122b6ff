"""`hexworks submit`: the database passes along a chain of allocations, and nothing stays on the login node."""

import contextlib
import json
import os
import random
import shlex
import shutil
import subprocess
import time

import psutil
import pytest

from orchestrator.host.workspace import Workspace
from orchestrator.launch.submit import Chain
from orchestrator.launch.submit_link import MAX_CUT_SHORT
from tests.support import BIN, CHECKOUT, SELFTEST, Lab, sets, wait_until

FULL = bool(os.environ.get("HEXWORKS_FULL_CHAIN"))
"""20 kills, and four allocations that run into a real time limit."""

# It sees every start of a server, whether or not that server would get past a lock on its data.
MONGOD = """#!/bin/sh
case "$*" in *.hexworks/db*)
    for pid in $(cut -d' ' -f1 "$WATCH/servers"); do
        grep -qsa -e .hexworks/db "/proc/$pid/cmdline" && echo "$pid beside $$" >> "$WATCH/overlaps"
    done
    echo "$$ ${SLURM_JOB_ID:-login}" >> "$WATCH/servers"
esac
exec {real} "$@"
"""
SQUEUE = """#!/bin/sh
test -e "$WATCH/controller-down" && echo >> "$WATCH/unanswered" && exit 1
exec {real} "$@"
"""
# A job needs a permit, so that the campaign outlasts the faults on a machine of any speed.
LMP = """#!/bin/sh
case "$PWD" in */runs/??/*)
    until test -e "$WATCH/free" || rm "$WATCH/permits/$(ls "$WATCH/permits" | head -1)" 2>/dev/null; do sleep 0.2; done
esac
exec {real} "$@"
"""


class Site:
    """The login node of a site whose nodes keep their file locks and their processes to themselves."""

    def __init__(self, lab, folder):
        self.lab, self.folder = lab, folder
        (folder / "permits").mkdir(parents=True)
        for name in ("servers", "overlaps", "mail", "unanswered"):
            (folder / name).touch()
        for name, text in {"mongod": MONGOD, "squeue": SQUEUE, "lmp": LMP}.items():
            real = shutil.which(name, path=f"{BIN}:{os.environ['PATH']}")
            (folder / name).write_text(text.replace("{real}", shlex.quote(real)))
            (folder / name).chmod(0o700)
        self.environment = {**os.environ, "WATCH": str(folder), "PATH": f"{folder}:{BIN}:{os.environ['PATH']}"}
        (lab.root / "launchpad.yaml").write_text("name: hexworks\n")
        mail = f"sh -c 'echo $0 >> {folder}/mail' {{state}}"
        lab.configure(lammps={}, checkpoint_seconds=1, on_campaign_end=mail)
        self.apart = f"export PYTHONPATH={CHECKOUT}/tests/elsewhere"
        lab.queue(pre_rocket=self.apart)

    def __call__(self, *arguments, **options):
        done = self.lab(*arguments, env=self.environment, **options)
        assert not self.left_behind(), arguments
        return done

    def stock(self, command):
        words = ["bash", "-ec", f'eval "$(hexworks env)"; {command}']
        said = subprocess.check_output(words, cwd=self.lab.root, env=self.environment, text=True)
        assert not self.left_behind(), command
        return said.split()[-1]

    def left_behind(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                variables = process.environ()
                # An allocation's sbatch has the login node's environment too.
                is_in_a_job = "SLURM_JOB_ID" in variables or process.name() == "sbatch"
                if variables.get("WATCH") == str(self.folder) and not is_in_a_job:
                    found.append(process.cmdline())
        return found

    def lines(self, name):
        return (self.folder / name).read_text().splitlines()

    def holders(self):
        """The jobs that have started a server, in order."""
        return list(dict.fromkeys(job for line in self.lines("servers") if (job := line.split()[1]) != "login"))

    def status(self):
        return json.loads(self("status", "--json").stdout)[0]

    def finished(self):
        """Attempts, since a job runs again if its allocation was killed before it was recorded."""
        return set(self.lab.root.glob("runs/??/*/*/job.json"))

    def wait(self, condition):
        try:
            return wait_until(condition, 400, every=0.2)
        except AssertionError:
            pytest.fail(self.lab.log())

    def drain(self):
        self.wait(lambda: not self.lab.allocations())


@pytest.fixture
def site(lab, tmp_path):
    yield (made := Site(lab, tmp_path / "watch"))
    lab.slurm("scontrol", "update", "PartitionName=debug", "State=UP")
    assert not made.lines("overlaps")


def melts(lab, jobs):
    script = (lab.root / "workflows/examples/in.melt").read_text()
    (lab.root / "workflows/in.short").write_text(script.replace("2000", "200"))
    parameters = {"name": "melts", "vary": {"seed": [f"1..{jobs}"]}, "steps": [{"input": "workflows/in.short"}]}
    seed = {"_tasks": [{"_fw_name": "{{orchestrator.tasks.Plan}}"}], "kind": "sweep", "parameters": parameters}
    (lab.root / "workflows/melts.yaml").write_text(json.dumps({"spec": seed}))
    return "workflows/melts.yaml"


def physics(rows):
    return sorted([row[key] for key in ("job_id", "seed", "Step", "Temp", "PotEng", "Density")] for row in rows)


def end(lab, job, way):
    if way == "pre-empt":
        for node in lab.slurm("squeue", "-h", "-j", job, "-o", "%N"):
            lab.preempt(node)
    elif way in ("kill", "crash"):  # A crash of the batch process alone leaves its children where SLURM loses them.
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                variables = process.environ()
                is_ours = (variables.get("HEXWORKS_WORKSPACE"), variables.get("SLURM_JOB_ID")) == (str(lab.root), job)
                if is_ours and (way == "kill" or "--submitted" in process.cmdline()):
                    process.kill()
    elif way == "cancel":
        lab.slurm("scancel", job)
    elif not FULL:
        lab.slurm("scancel", "--batch", "--signal=USR1", job)


def test_a_campaign_outlives_the_allocations_that_hold_its_database_and_equals_a_calm_run(site, tmp_path):
    lab, rng = site.lab, random.Random(0)
    ways = ["cancel", "kill", "pre-empt", "crash"] * (5 if FULL else 1) + ["time limit"] * (4 if FULL else 1)
    rng.shuffle(ways)
    jobs = 2 * len(ways) + 4
    if FULL:
        lab.queue(walltime="00:02:00", warning_seconds=10)
    lab("db", "start", env=site.environment)
    assert "You can log out" in site("submit", melts(lab, jobs)).stdout
    ended, seen = [], 0
    for number, way in enumerate(ways):
        job = site.wait(lambda: [each for each in site.holders()[-1:] if each not in ended])[0]
        # One in four is hit while its server is still recovering from the last.
        if way == "time limit" or number % 4 != 2:
            before = site.finished()
            for permit in range(2):
                (site.folder / f"permits/{permit}").touch()
            site.wait(lambda: site.finished() - before)  # noqa: B023
            job = site.holders()[-1]
        time.sleep(rng.random() / 3)
        end(lab, job, way)
        ended.append(job)
        done = site.status()["jobs"]["done"] if number % 2 else len(json.loads(site("results", "melts").stdout))
        assert seen - 2 <= done < jobs  # A crash may lose the last moments' work.
        seen = done
    assert seen >= len(ways) // 2
    (site.folder / "free").touch()
    site.drain()
    row = site.status()
    assert (row["state"], row["jobs"]["done"]) == ("completed", jobs), lab.log()
    assert len(site.holders()) > len(ways)
    assert site.lines("mail") == ["completed"]
    site.wait(lambda: not lab.processes())
    calm = Lab(tmp_path / "calm")
    try:
        calm("run", melts(calm, jobs))
        assert physics(json.loads(site("results", "melts").stdout)) == physics(calm.json("results", "melts"))
    finally:
        calm.close()
    print(f"{len(ways)} ends, {len(site.holders())} allocations, {len(site.lines('servers'))} starts of a server")


def test_while_squeue_fails_no_server_starts_and_cancel_ends_the_chain(site):
    lab = site.lab
    lab.queue(nodes=2, ntasks_per_node=1)
    site("submit", SELFTEST, *sets(jobs=4, seconds=600))
    (first,) = site.wait(site.holders)
    site.wait(lambda: lab.server.mongod.answers() and site.status()["jobs"]["running"] == 2)
    assert lab.server.mongod.connection()["tls"]
    assert site.stock("lpad get_fws --name 'selftest Simulate' -d count") == "4"
    assert "left to SLURM" in site("db", "start", status=2).stderr

    (site.folder / "controller-down").touch()
    end(lab, first, "kill")
    site.wait(lambda: set(lab.allocations("running")) - {first} and len(site.lines("unanswered")) >= 6)
    assert "`squeue` does not answer" in site.status()["waiting_for"][-1]
    assert site.holders() == [first]
    (site.folder / "controller-down").unlink()
    site.wait(lambda: len(site.holders()) == 2)

    site("cancel", "selftest")
    site.drain()
    assert (len(site.holders()), site.status()["state"], site.lines("mail")) == (2, "cancelled", ["cancelled"])


def test_between_allocations_commands_work_and_retry_goes_on_under_a_higher_limit(site):
    lab = site.lab
    lab.slurm("scontrol", "update", "PartitionName=debug", "State=DOWN")
    for _ in range(2):
        site("submit", SELFTEST, *sets(jobs=8, seconds=1.2, max_core_hours=1 / 3600))
    assert len(lab.allocations()) == 2
    assert "waiting for SLURM" in site.status()["waiting_for"][0]
    assert site.stock("lpad get_fws -d count") == "1"
    lab.slurm("scontrol", "update", "PartitionName=debug", "State=UP")
    site.drain()
    assert site.status()["paused"]
    site("retry", "selftest", "--max-core-hours", 1)
    site.drain()
    assert (site.status()["state"], site.lines("mail")) == ("completed", ["paused", "completed"])
    assert (
        "left to SLURM" in site("rerun", "selftest", json.loads(site("results", "selftest").stdout)[0]["job_id"]).stdout
    )
    site.drain()
    assert (site.status()["state"], site.lines("mail")) == ("completed", ["paused", "completed", "completed"])
    assert not [path for path in (lab.root / ".hexworks/submitted").iterdir() if "WATCH" in path.read_text()]
    lab("db", "start", env=site.environment)
    assert lab.server.process("keeper")

    # The watch on which every test here relies does notice a second server.
    subprocess.run(["mongod", "--version", "--dbpath", lab.root / ".hexworks/db"], env=site.environment, check=True)
    assert len(site.lines("overlaps")) == 1
    (site.folder / "overlaps").write_text("")


def test_a_chain_that_cannot_work_ends_and_says_why(site):
    lab = site.lab
    lab.queue(queue="nowhere")
    assert "invalid partition" in site("submit", SELFTEST, status=2).stderr.lower()
    lab.queue(pre_rocket=f"{site.apart} FLOCK_ERRNO=524")
    site("retry", "selftest")
    site.drain()
    assert "no file locks" in site.status()["waiting_for"][0]
    assert (len(list(lab.root.glob("logs/slurm-*.out"))), site.lines("mail")) == (3, ["stalled"])

    lab.slurm("scontrol", "update", "PartitionName=debug", "State=DOWN")
    site("retry", "selftest")
    Chain(Workspace(lab.root)).write("progress", started=MAX_CUT_SHORT)
    lab.slurm("scontrol", "update", "PartitionName=debug", "State=UP")
    site.drain()
    assert "killed before they started anything" in site.status()["waiting_for"][0]
    assert (len(list(lab.root.glob("logs/slurm-*.out"))), site.lines("mail")) == (4, ["stalled"] * 2)
    assert not (lab.root / ".hexworks/submitted/order.json").exists()
