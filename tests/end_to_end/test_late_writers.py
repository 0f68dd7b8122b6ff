"""A step that was held up while its campaign went on changes nothing when it wakes."""

import json
import signal

import pytest

from tests.support import SELFTEST, sets, wait_until

HELD = "os.kill(os.getpid(), signal.SIGSTOP) if once('held') else None"
SOURCES = {
    "Plan": f"""
        def jobs(self):
            for index in range(3):
                if index == 2 and "rlaunch" in __import__("sys").argv[0]:
                    {HELD}
                yield Job({{"index": index, "seed": self.parameters.seed, "seconds": 0}})
        """,
    "Reduce": f"features = staticmethod(lambda run: ({HELD}) or run.result)",
    "Train": f"def train(self, data):\n    {HELD}\n    return [Model(f'seed{{self.parameters.seed}}', '')]",
    "Report": f"def methods(self):\n    {HELD}\n    return f'seed {{self.parameters.seed}}'",
}


@pytest.mark.parametrize("step", SOURCES)
def test_a_step_that_wakes_after_a_revision_has_completed(lab, step):
    lab("add", file := lab.campaign(SOURCES[step], jobs=3, seed=1))
    late = lab.stock("exec rlaunch rapidfire", wait=False)
    wait_until((lab.root / "workflows/held").exists)
    lab("run", file, *sets(seed=2))

    def everything():
        files = {path.name: path.read_bytes() for path in (lab.root / "results/toy").iterdir()}
        own = [list(lab.db[name].find({"campaigns": "toy"}).sort("_id")) for name in ("jobs", "features")]
        return files, own, list(lab.db.models.find({"revision": 2})), lab.status(), lab.rows()

    before = everything()
    late.send_signal(signal.SIGCONT)
    assert late.wait(60) == 0
    assert everything() == before
    assert [row["seed"] for row in lab.rows()] == [2, 2, 2]


def test_after_lpad_reset_no_firework_takes_another_campaigns_step(lab):
    lab("add", SELFTEST, *sets(name="a", jobs=2, seconds=0))
    lab.stock("rlaunch rapidfire --nlaunches 4; lpad reset --password $(date +%F)")
    assert lab.db.campaigns.find_one()["step"]["name"] == "Train"
    lab("run", SELFTEST, *sets(name="b", seed=1, jobs=1, seconds=0))
    lab("run", SELFTEST, *sets(name="a", jobs=2, seconds=0))
    assert json.loads((lab.root / "results/a/mean.json").read_text())["metrics"]["count"] == 2
