"""Jobs that follow from other jobs, across engines."""

import shutil

from orchestrator.engines.lammps import Lammps
from orchestrator.engines.siesta import Siesta
from orchestrator.host.site import Site
from tests.support import CHECKOUT, sets

EXAMPLE = CHECKOUT / "docs/example"
CHAIN = """
def calculation(self, inputs):
    value = float(inputs["_from"].read_text()) + 10 if "_from" in inputs else inputs["index"] + 0.0
    return Writes(0, {"value": value}, inputs["index"])

def then(self, run):
    if "_from" not in run.inputs:
        yield Job({"index": run.inputs["index"], "_from": run.file("big.dump")}, "child")
"""


def test_the_tutorials_campaign_runs_md_then_siesta_without_a_barrier(lab):
    source = (EXAMPLE / "warm_gap.py").read_text()
    assert len(source.splitlines()) < 60
    assert source in (CHECKOUT / "docs/own-campaign.md").read_text()
    lab("run", EXAMPLE / "warm-gap.yaml", "--workers", 2)
    lab.assert_complete(15, "warm-gap")
    md, dft = (list(lab.db.jobs.find({"engine": engine})) for engine in ("lammps", "siesta"))
    assert {job["provenance"]["engine_version"] for job in md} == {Lammps.version(Site())}
    assert {job["provenance"]["engine_version"] for job in dft} == {Siesta.version(Site())}
    assert min(job["started_at"] for job in dft) < max(job["finished_at"] for job in md)
    campaign = lab.view("warm-gap")
    for parent in md:
        children = campaign.children(parent["_id"])
        assert [row["role"] for row in children] == [
            "test" if parent["inputs"]["temperature_k"] == 600 else "train"
        ] * 4
        assert [row["job_id"] for row in campaign.parents(children[0]["job_id"])] == [parent["_id"]]
    assert campaign.model("line").arrays["slope"][0] < 0


def test_a_child_starts_while_its_parents_neighbour_is_still_running(lab):
    source = """
    class Meets(Wait):
        def run(self, attempt):
            while self.tag == 0 and not (HERE / "child").exists():
                time.sleep(0.05)
            (HERE / str(self.tag)).touch()
            return self.result

    calculation = staticmethod(lambda i: Toy.Meets(0, {"value": 1.0}, i["index"]))

    def then(self, run):
        return [Job({"index": "child"})] if run.inputs["index"] == 1 else []
    """
    assert lab.start("run", lab.campaign(source, jobs=2), "--workers", 2).wait(60) == 0, lab.log()
    lab.assert_complete(3, "toy")


def test_children_outlive_their_parents_files_and_a_revision(lab):
    file = lab.campaign(CHAIN, jobs=2, keep_trajectories=False)
    lab.stock(f"lpad add {file}; rlaunch rapidfire")
    assert [(row["role"], row["value"]) for row in lab.rows()] == [
        ("train", 0),
        ("child", 10),
        ("train", 1),
        ("child", 11),
    ]
    before = lab.attempts()
    lab("run", file, *sets(jobs=3))
    assert [row["value"] for row in lab.rows()] == [0, 10, 1, 11, 2, 12]
    assert lab.attempts().items() > before.items()
    lab.edit('"child"', '"other"')
    assert "--gone" in lab("run", file, *sets(jobs=3), status=1).stdout


def test_a_second_campaign_follows_jobs_that_the_first_has_finished(lab):
    lab("run", lab.campaign(CHAIN, "a", jobs=2))
    before = lab.attempts()
    lab("run", lab.campaign(CHAIN, "b", jobs=2))
    assert (lab.rows("b"), lab.attempts()) == (lab.rows("a"), before)


def test_a_parent_that_runs_again_takes_its_old_children_along(lab):
    noisy = (
        CHAIN.replace("return Writes", "return Toy.Noisy")
        + """
class Noisy(Writes):
    def run(self, attempt):
        noise = 100 if self.result["value"] == 0 and once("first") else 0
        return Writes(0, {"value": self.result["value"] + noise}).run(attempt)
"""
    )
    lab("run", lab.campaign(noisy, jobs=1))
    assert [row["value"] for row in lab.rows()] == [100, 110]
    lab("rerun", "toy", lab.rows()[0]["job_id"])
    lab("pilot")
    assert [row["value"] for row in lab.rows()] == [0, 10]
    assert lab.view().model("mean").summary == "the mean of 2 is 5"


def test_a_mistake_in_then_keeps_the_parent_and_lets_the_other_chains_finish(lab):
    file = lab.campaign(CHAIN.replace('{"index": run', '{"x": 1 / run.inputs["index"], "index": run'), jobs=2)
    assert "then() raised ZeroDivisionError" in lab("run", file, status=1).stdout
    before = lab.attempts()
    assert len(before) == 3
    lab.edit("1 / run", "1 * run")
    lab("run", file)
    lab.assert_complete(4, "toy")
    assert lab.attempts().items() > before.items()


def test_an_engine_of_the_users_own_has_its_own_section_and_needs_no_train(lab):
    source = """
    train = Campaign.train

    class Echo(__import__("orchestrator.engines.calculation").engines.calculation.ExternalCalculation):
        engine, default_command, version_option, version_pattern = "echo", "false", "version-7", r"version-(.*)"
        identity = staticmethod(dict)
        estimate = Wait(0, {}).estimate

        def run(self, attempt):
            return {"command": self.command(attempt.site, 1)[-1]}

    calculation = staticmethod(lambda inputs: Toy.Echo())
    """
    file = lab.campaign(source, jobs=1)
    assert "env.echo.command" in lab("run", file, status=2).stderr
    lab.configure(echo={"command": f"{shutil.which('echo')} ours"})
    assert "report.html is in" in lab("run", file).stdout
    assert [(row["engine"], row["command"]) for row in lab.rows()] == [("echo", "ours")]
    assert lab.db.jobs.find_one()["provenance"]["engine_version"] == "7"
