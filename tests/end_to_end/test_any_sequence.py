"""After any sequence of what users and machines do, a campaign ends as it would in a fresh workspace."""

import contextlib
import itertools
import os
import signal
import sys
import traceback

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from pymongo import monitoring

from orchestrator.host.workspace import Workspace
from orchestrator.lifecycle import campaign_file, control, definition, gates, recovery
from orchestrator.results import report  # noqa: F401  Each worker would otherwise import it again.
from orchestrator.steps.worker import Worker
from orchestrator.store import Store, database
from orchestrator.store.adapter.launchpad import Launcher
from orchestrator.store.adapter.tickets import Wanted

SOURCE = """
def calculation(self, inputs):
    value = float(inputs["_from"].read_text()) if "_from" in inputs else inputs["index"]
    if inputs["index"] == 3:
        return Wait(0, None, self.parameters.seed)
    return Writes(0, {{"value": value + {calculation}}}, [self.parameters.seed, inputs["index"]])

def then(self, run):
    if run.role == "train" and run.inputs["index"] == 1:
        yield Job({{"index": 100 + {then}, "_from": run.file("big.dump"), "scale": 1}}, "child")

@staticmethod
def features(run):
    import units
    return {{"value": float(run.file("big.dump").read_text()) * run.inputs["scale"] * units.FACTOR + {features}}}

def train(self, data):
    values = np.array([sample.features["value"] for sample in data.samples()])
    return [Model("model{train}", str(values), arrays={{"values": values}})]

def next_jobs(self, data, models):
    return [] if data.round else [Job({{"index": 1000 + models[0].arrays["values"].sum(), "scale": 1}}, "late")]
"""
_seeds = itertools.count()


class Freezer(monitoring.CommandListener):
    """Stops this process just before one of its writes."""

    def __init__(self):
        self.left = None

    def started(self, event):
        if self.left is not None and event.command_name in ("insert", "update", "delete", "findAndModify"):
            self.left -= 1
            if self.left == 0:
                os.kill(os.getpid(), signal.SIGSTOP)

    def succeeded(self, event):
        pass

    failed = succeeded


def work(lab, fireworks, freeze_after=None):
    """Run Fireworks in a process of their own. Returns its id if it has frozen."""
    if pid := os.fork():
        status = os.waitpid(pid, os.WUNTRACED)[1]
        assert os.WIFSTOPPED(status) or status == 0
        return pid if os.WIFSTOPPED(status) else None
    try:
        workspace, freezer = Workspace(lab.root), Freezer()
        os.environ["HEXWORKS_WORKSPACE"] = str(lab.root)
        launchpad = database.stock_launchpad(*database.connection(workspace))
        launchpad["mongoclient_kwargs"]["event_listeners"] = [freezer]
        launcher = Launcher(launchpad, workspace.fworker)
        worker = Worker(workspace, Store(launcher.db))
        for left in reversed(range(fireworks)):
            if not (ticket := worker.store.queue.reserve(Wanted(workspace.fworker))):
                break
            freezer.left = None if left else freeze_after
            worker.is_first_launch, worker.ending = ticket.is_new, None
            with (lab.root / "errors").open("a") as errors:
                launcher.launch(ticket.fw_id, workspace.logs, True, ticket.is_new, errors)
            assert worker.ending is not None, (lab.root / "errors").read_text()[-3000:]
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
        os._exit(1)
    os._exit(0)


class Sequence(RuleBasedStateMachine):
    def __init__(self, lab, fresh):
        super().__init__()
        self.lab, self.fresh, self.frozen = lab, fresh, []
        self.name = f"c{(seed := next(_seeds))}"
        self.parameters = {"seed": seed, "jobs": 3, "scale": 1, "bundle": 1, "shard": 2, "max_failed_fraction": 0.5}
        self.code = dict.fromkeys(["calculation", "then", "features", "train", "units"], 1)
        self.add()

    def write(self, lab):
        file = lab.campaign(SOURCE.format(**self.code), self.name, **self.parameters)
        (lab.root / "workflows/units.py").write_text(f"FACTOR = {self.code['units']}\n")
        return lab.root / file

    @rule()
    def add(self, lab=None):
        lab = lab or self.lab
        loaded = campaign_file.load(self.write(lab), [], Workspace(lab.root))
        control.register(lab.store, loaded, definition.check(loaded))
        gates.advance(lab.store, self.name)

    @rule(key=st.sampled_from(["jobs", "scale", "bundle"]), value=st.integers(2, 5))
    def revise(self, key, value):
        self.parameters[key] = value
        self.add()

    @rule(part=st.sampled_from(["calculation", "then", "features", "train", "units"]), value=st.integers(1, 2))
    def edit(self, part, value):
        self.code[part] = value
        self.write(self.lab)

    @rule()
    def cancel(self):
        control.cancel(self.lab.store, self.name)

    @rule()
    def retry(self):
        control.retry(Workspace(self.lab.root), self.lab.store, self.name)

    @rule()
    def rerun(self):
        control.rerun(
            self.lab.store, self.name, list(self.lab.db.jobs.find({"campaigns": self.name, "inputs.index": 1}))
        )

    @rule(fireworks=st.sampled_from([1, 3, 6, 30]))
    def run(self, fireworks):
        work(self.lab, fireworks)

    @rule(fireworks=st.integers(1, 9), writes=st.integers(4, 14))
    def freeze(self, fireworks, writes):
        self.frozen += filter(None, [work(self.lab, fireworks, writes)])
        self.recover()

    def recover(self):
        """What sweeps do once they have waited."""
        store, site = self.lab.store, Workspace(self.lab.root).site
        for ticket in store.queue.in_hand():
            recovery.release(store, site, ticket, None)
        for job in store.jobs.running():
            recovery.release_job(store, site, job, 0, None)
        campaign = store.campaigns.get(self.name)
        if campaign["step"] and not store.queue.any_unfinished(self.name):
            recovery.release_step(store, site, campaign, None)
        recovery.sweep(store, site, force=True)

    @precondition(lambda self: self.frozen)
    @rule(wakes=st.booleans())
    def wake_or_kill(self, wakes):
        os.kill(pid := self.frozen.pop(0), signal.SIGCONT if wakes else signal.SIGKILL)
        assert os.waitpid(pid, 0)[1] in (0, signal.SIGKILL)

    def finish(self, lab):
        for _ in range(10):
            work(lab, 100)
            if lab.state(self.name) != "running":
                break
            self.recover()
        campaign = lab.view(self.name)
        assert campaign.status()["state"] == "completed", campaign.status()
        features = [(each["job_id"], each["value"]) for each in lab.db.features.find({"campaigns": self.name})]
        return {
            "rows": [{key: row[key] for key in row.keys() - {"core_seconds", "folder"}} for row in campaign.results()],
            "jobs": campaign.status()["jobs"],
            "features": sorted(features),
            "models": {name: model.summary for name, model in campaign.models().items()},
            "files": sorted(path.name for path in (lab.root / "results" / self.name).iterdir()),
        }

    def teardown(self):
        try:
            if not sys.exception():
                self.add()
                self.finish(self.lab)
                while self.frozen:
                    self.wake_or_kill(wakes=True)
                    self.recover()
                ended = self.finish(self.lab)
                self.add(self.fresh)
                assert ended == self.finish(self.fresh)
        finally:
            for pid in self.frozen:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
            control.cancel(self.lab.store, self.name)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_results_and_models_equal_those_of_a_fresh_workspace(make_lab):
    """HEXWORKS_SEQUENCES asks for more of them, drawn at random."""
    lab, fresh, more = make_lab(), make_lab(), int(os.environ.get("HEXWORKS_SEQUENCES", "0"))
    for each in (lab, fresh):
        each.configure(lost_after_seconds=3600)
    chosen = settings(
        max_examples=more or 15,
        stateful_step_count=15,
        derandomize=not more,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    with contextlib.closing(lab), contextlib.closing(fresh):
        run_state_machine_as_test(lambda: Sequence(lab, fresh), settings=chosen)
