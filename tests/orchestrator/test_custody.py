"""One server for each data folder, whatever the clocks and the locks say, and what that server admits."""

import errno
import os
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pymongo
import pytest

from orchestrator.api import open_campaign
from orchestrator.host import slurm
from orchestrator.host.workspace import Workspace
from orchestrator.store import database
from orchestrator.store.custody import Custody
from orchestrator.store.server import give_back
from tests.support import CHECKOUT, SELFTEST, sets, wait_until


def on(node, **variables):
    return {"env": {**os.environ, "PYTHONPATH": str(CHECKOUT / "tests/elsewhere"), "NODE": node, **variables}}


def test_of_all_who_try_for_a_turn_one_gets_it_and_a_late_one_gets_none(tmp_path):
    custody, together = Custody(tmp_path), threading.Barrier(6)

    def take(turn):
        together.wait()
        return custody.take(turn, is_lent=False)

    with ThreadPoolExecutor(6) as pool:
        for turn in range(1, 15):
            assert sum(map(bool, pool.map(take, [turn] * 6))) == 1
    assert not custody.note(1, "holder").exists()
    assert custody.take(1, is_lent=False) is None
    assert custody.holder().turn == 14


@pytest.mark.parametrize(
    ("squeue", "is_over"),
    [
        ("echo 7:RUNNING", False),
        ("echo 7:COMPLETING", False),
        ("echo 7:SUSPENDED", False),
        ("exit 1", False),
        ("echo 7:PENDING", True),
        ("echo 70:RUNNING", True),
        ('case "$*" in *--clusters=far*) echo 7:RUNNING; esac', False),
    ],
)
def test_a_turn_in_a_slurm_job_is_over_only_on_slurms_word(tmp_path, monkeypatch, squeue, is_over):
    for name, script in {"squeue": squeue, "scontrol": "echo ClusterName = near"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    custody = Custody(tmp_path)
    job = slurm.Run("7", 0, "far" if "far" in squeue else "near", os.getuid())
    holder = replace(custody.take(1, is_lent=True), machine="another", node="n1", job=job)
    assert custody.is_over(holder) == is_over


def test_a_stalled_server_that_looks_old_is_never_replaced_from_a_node_with_its_own_locks(embedded_lab):
    lab = embedded_lab
    (lab.root / "launchpad.yaml").write_text("listen: 127.0.0.2\n")
    lab("add", SELFTEST)
    stalled = [lab.server.process(name) for name in ("keeper", "mongod")]
    for process in stalled:
        process.suspend()
    for path in (lab.root / ".hexworks").rglob("*"):
        os.utime(path, (0, 0))
    assert lab.start("status", **on("login2")).wait(120) == 2
    assert f"kept on {socket.gethostname()}, but does not answer" in lab.log()
    assert [lab.server.process(name) for name in ("keeper", "mongod")] == stalled
    for process in stalled:
        process.resume()
    assert "selftest" in lab("status", **on("login2")).stdout
    lab("db", "stop", **on("login2"), status=None)
    wait_until(lambda: not lab.server.custody.holder())
    assert not lab.server.process("mongod")


def test_a_server_that_died_on_another_node_is_replaced_on_that_nodes_word_or_the_users(embedded_lab, monkeypatch):
    lab = embedded_lab
    monkeypatch.setattr("orchestrator.store.server.ANSWER_SECONDS", 0)
    for free in (lambda: lab("db", "stop", **on("login2")), lambda: lab.server.stop(force=True)):
        lab("db", "start", **on("login2"))
        os.killpg(lab.server.custody.holder().pid, 9)
        wait_until(lambda: lab.spawn("flock", "-n", ".hexworks/db/mongod.lock", "true").wait() == 0)
        assert "`hexworks db stop` on login2" in lab("status", status=2).stderr
        free()
        assert not lab.server.custody.holder()
    lab("status")


@pytest.mark.parametrize("number", [errno.ENOLCK, 524])
def test_a_node_without_file_locks_uses_the_server_and_says_why_it_cannot_run_one(embedded_lab, number):
    lab, lockless = embedded_lab, on("n1", FLOCK_ERRNO=str(number))
    (lab.root / "launchpad.yaml").write_text("listen: 127.0.0.2\n")
    said = lab("status", status=1, **lockless).stderr
    assert "gives n1 no file locks" in said
    assert "Move the workspace" in said
    wait_until(lambda: not lab.server.custody.holder())
    lab("db", "start")
    lab("add", SELFTEST, **lockless)
    assert lab.state() == "running"


def test_traffic_that_leaves_the_node_is_encrypted_for_stock_tools_too(embedded_lab):
    lab = embedded_lab
    (lab.root / "launchpad.yaml").write_text("listen: 127.0.0.2\n")
    lab.stock(f"lpad add {lab.write(SELFTEST, jobs=2, seconds=0)}; rlaunch rapidfire")
    lab.assert_complete(2)
    _, options = database.connection(Workspace(lab.root))
    plain = pymongo.MongoClient(options["host"], options["port"], serverSelectionTimeoutMS=700)
    with plain, pytest.raises(pymongo.errors.ConnectionFailure):
        plain.admin.command("ping")
    for trusted, name in ((None, options["host"]), (options["tlsCAFile"], "another-node")):
        with (
            socket.create_connection((options["host"], options["port"])) as link,
            pytest.raises(ssl.SSLCertVerificationError),
        ):
            ssl.create_default_context(cafile=trusted).wrap_socket(link, server_hostname=name)
    assert all((lab.root / ".hexworks" / key).stat().st_mode & 0o077 == 0 for key in ("authority.key", "server.pem"))
    lab.server.process("mongod").kill()
    assert lab.state() == "completed"  # The same client trusts the next server.


def test_under_a_soft_limit_of_1024_open_files_the_server_admits_512_workers(embedded_lab):
    lab = embedded_lab
    opening = "from orchestrator.host.workspace import Workspace; from orchestrator.store import Store; "
    script = opening + "print(Store.open(Workspace.find()).room_for_workers())"
    room = subprocess.check_output(["prlimit", "--nofile=1024:", sys.executable, "-P", "-c", script], cwd=lab.root)
    assert int(room) >= 512


def test_a_reader_of_a_submitted_workspace_follows_the_database_and_cannot_write_to_a_copy(embedded_lab):
    lab = embedded_lab
    Workspace(lab.root).submission.mkdir()
    lab("add", SELFTEST, *sets(jobs=2, seconds=0))
    turn = lab.server.custody.last_turn()
    try:
        campaign = open_campaign("selftest", lab.root)
        assert campaign.status()["state"] == "running"
        with pytest.raises(pymongo.errors.OperationFailure, match="not authorized"):
            campaign.store.db.jobs.insert_one({})
        assert (lab.server.custody.last_turn(), lab.server.custody.holder()) == (turn, None)
        holding = lab.start("db", "exec", "--", "sh", "-c", "hexworks pilot && touch done && sleep 600")
        wait_until((lab.root / "done").exists)
        assert campaign.status()["state"] == "completed"
        assert campaign.store.db.client.address[0] == "127.0.0.1"
        os.killpg(holding.pid, 9)
        wait_until(lambda: not lab.server.custody.holder())
        assert not lab.server.process("mongod")
        assert len(list(campaign.results())) == len(campaign.features("value")) == 2
    finally:
        give_back()
