"""A real SLURM of two nodes, inside the network namespace that `make test-cluster` makes.

It is as unkind as a real site. Each node has 4 cores of 2 threads, 8 GB, 2 stand-in GPUs, a host name and a disk of
its own. A user may have 2 jobs and 1,024 open files, jobs in `debug` are pre-empted and requeued, and the site's
LAMMPS is Debian's, from January 2022, on Open MPI 4.
"""

import json
import os
import resource
import shutil
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support import SITE_LAMMPS, Lab, wait_until

NODES = {"n1": "127.0.0.11", "n2": "127.0.0.12"}
SUBMIT_LIMIT = 2
SOFT_LIMITS = {resource.RLIMIT_NOFILE: 1024, resource.RLIMIT_STACK: 8 * 2**20, resource.RLIMIT_NPROC: 4096}
SETTINGS = {
    "ClusterName": "hexworks",
    "SlurmctldHost": "{host}(127.0.0.1)",
    "SlurmctldPort": 16817,
    "SlurmUser": "root",
    # A requeued job waits for its credentials to expire, by default for two minutes.
    "AuthInfo": "socket={folder}/munge.socket,cred_expire=10",
    "StateSaveLocation": "{folder}/state",
    "SlurmdSpoolDir": "{folder}/%n",
    "TmpFS": "{folder}/tmp-%n",
    "SlurmctldPidFile": "{folder}/controller.pid",
    "SlurmdPidFile": "{folder}/%n.pid",
    "SlurmctldLogFile": "{folder}/controller.log",
    "SlurmdLogFile": "{folder}/%n.log",
    "ProctrackType": "proctrack/linuxproc",
    "TaskPlugin": "task/none",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_Core_Memory",
    "DefMemPerCPU": 1000,
    "GresTypes": "gpu",
    "PreemptType": "preempt/partition_prio",
    "PreemptMode": "REQUEUE",
    "JobSubmitPlugins": "lua",
    "SlurmdParameters": "config_overrides",
    "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
    "ReturnToService": 2,
    "KillWait": 5,
    "MinJobAge": 0,  # Never purge a job: slurm.jobs, below, could still point to it.
}
PARTITIONS = ["debug Default=YES", "cancelling PreemptMode=CANCEL", "urgent PriorityTier=10 PreemptMode=OFF"]
# Sites set this limit in an accounting database. The words and the error number are those that it brings about.
JOB_SUBMIT = """
local unlisted, serial = {{}}, 0  -- slurm.jobs lags by up to a second.
function slurm_job_submit(request, partitions, user)
    if request.partition == "urgent" then return slurm.SUCCESS end
    local file, jobs = io.open("{folder}/submit-limit"), 0
    local limit = file:read("*n")
    file:close()
    for _, job in pairs(slurm.jobs) do
        if job.partition ~= "urgent" and job.job_state % 256 < 3 then jobs = jobs + 1 end
        unlisted[job.admin_comment or ""] = nil
    end
    for _, time in pairs(unlisted) do
        if os.time() - time < 2 then jobs = jobs + 1 end
    end
    if jobs >= limit then
        slurm.log_user("QOSMaxSubmitJobPerUserLimit")
        return 2050
    end
    serial = serial + 1
    request.admin_comment, unlisted[tostring(serial)] = tostring(serial), os.time()
    return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end
"""
ON_NODE = 'hostname "$1" && mount -t tmpfs none "$2" && exec slurmd -DN "$1"'


def slurm(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False).stdout.split()


def configure(folder):
    host = socket.gethostname().split(".")[0]
    names = [f"{address} {node}" for node, address in NODES.items()]
    (folder / "hosts").write_text("\n".join([f"127.0.0.1 localhost {host} {socket.gethostname()}", *names, ""]))
    subprocess.run(["mount", "--bind", folder / "hosts", "/etc/hosts"], check=True)
    for name in ("state", "lib", "local", *NODES, *(f"tmp-{node}" for node in NODES)):
        (folder / name).mkdir()
    lines = [f"{key}={value}".format(host=host, folder=folder) for key, value in SETTINGS.items()]
    hardware = "Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=8000 Gres=gpu:2"
    for port, (node, address) in enumerate(NODES.items(), 16821):
        lines.append(f"NodeName={node} NodeAddr={address} Port={port} {hardware}")
    lines += [f"PartitionName={partition} Nodes=ALL State=UP" for partition in PARTITIONS]
    (folder / "slurm.conf").write_text("\n".join([*lines, ""]))
    for number in range(2):
        os.mknod(folder / f"gpu{number}", stat.S_IFCHR | 0o666, Path(os.devnull).stat().st_rdev)
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
    (folder / "job_submit.lua").write_text(JOB_SUBMIT.format(folder=folder))
    (folder / "submit-limit").write_text(str(SUBMIT_LIMIT))
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    # SLURM's PMIx plug-in looks for a name that only Debian's development package has.
    library = next(Path("/usr/lib").glob("*/pmix2/lib/libpmix.so.2"), None)
    assert library, "install Debian's libpmix2"
    shutil.copytree(library.parent, folder / "lib", symlinks=True, dirs_exist_ok=True)
    if not (folder / "lib/libpmix.so").exists():
        (folder / "lib/libpmix.so").symlink_to(library.name)
    subprocess.run(["mount", "--bind", folder / "lib", library.parent], check=True)


@pytest.fixture(scope="session", autouse=True)
def cluster():
    if set(psutil.net_if_addrs()) - {"lo"} & {name for name, stats in psutil.net_if_stats().items() if stats.isup}:
        pytest.fail("run these with `make test-cluster`, which keeps them off the network")
    assert Path(SITE_LAMMPS["command"]).exists(), "install Debian's lammps"
    folder = Path(tempfile.mkdtemp(prefix="slurm-"))
    folder.chmod(0o755)
    configure(folder)
    os.environ.update(SLURM_CONF=str(folder / "slurm.conf"), OMPI_MCA_btl_tcp_if_include="lo")
    os.environ.update(OMPI_MCA_pml="ob1", OMPI_MCA_btl="self,tcp", OMPI_MCA_oob_tcp_if_include="lo")
    # Ranks that spin would starve each other, since the nodes have more cores than the machine.
    os.environ.update(OMPI_MCA_mpi_yield_when_idle="1")
    munge = [
        f"--{name}={folder}/munge.{name.split('-')[0]}" for name in ("socket", "key-file", "pid-file", "seed-file")
    ]
    nodes = [["unshare", "--uts", "--mount", "sh", "-c", ON_NODE, "-", node, folder / "local"] for node in NODES]
    daemons = []
    with (folder / "daemons.log").open("wb") as log:
        for command in (["munged", "-Ff", *munge], ["slurmctld", "-Di"], *nodes):
            daemons.append(subprocess.Popen(command, stdout=log, stderr=log))
            wait_until((folder / "munge.socket").exists, 20)
    for limit, soft in SOFT_LIMITS.items():  # sbatch hands them on to its job.
        resource.setrlimit(limit, (soft, resource.getrlimit(limit)[1]))
    try:
        wait_until(lambda: slurm("sinfo", "-hN", "-p", "debug", "-o", "%t") == ["idle", "idle"], 60, every=0.5)
        yield folder
    finally:
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait()
        shutil.rmtree(folder)


class ClusterLab(Lab):
    def __init__(self, root):
        super().__init__(root)
        self.cluster = Path(os.environ["SLURM_CONF"]).parent
        self.local_disk = self.cluster / "local"
        """Each node sees another file system here."""
        (self.root / "launchpad.yaml").write_text("listen: 127.0.0.2\n")
        self.queue()
        self.limit_jobs(SUBMIT_LIMIT)

    def configure(self, **site):
        super().configure(**{"lammps": SITE_LAMMPS, **site})

    def limit_jobs(self, count):
        """How many jobs may be pending or running before sbatch refuses another."""
        (self.cluster / "submit-limit").write_text(str(count))

    def preempt(self, node):
        """Run an urgent job on the whole node, and wait for its end."""
        words = ["--partition=urgent", "--exclusive", f"--nodelist={node}", "--quiet", "true"]
        subprocess.run(["srun", *words], check=True, timeout=120)

    def queue(self, **settings):
        from orchestrator.validation import read_yaml

        path = self.root / "fw_config/my_qadapter.yaml"
        defaults = {"queue": "debug", "ntasks_per_node": 2, "walltime": "00:30:00"}
        path.write_text(json.dumps({**read_yaml(path), **defaults, **settings}))

    @staticmethod
    def allocations(state="all"):
        """The test cluster's, which are all this test's own."""
        return slurm("squeue", "-h", "-o", "%A", *([] if state == "all" else ["-t", state]))

    @staticmethod
    def slurm(*command):
        return slurm(*command)


@pytest.fixture
def lab(tmp_path):
    yield (made := ClusterLab(tmp_path / "it's a $(work) space"))
    for job in made.allocations():
        slurm("scancel", job)
    wait_until(lambda: not made.allocations(), every=0.5)
    made.close()
