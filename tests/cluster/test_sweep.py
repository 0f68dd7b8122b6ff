"""A tutorial's sweep through stock `lpad add` and `qlaunch`, on two nodes."""

from tests.support import CHECKOUT, wait_until
from tests.sweeps import commands


def test_the_expansion_tutorial_finishes_on_both_nodes(lab):
    lab.configure(lammps={})  # Debian's build has none of OpenKIM's models.
    lab.queue(nodes=2, ntasks_per_node=1)
    (lab.root / "docs").symlink_to(CHECKOUT / "docs")
    lab.stock(commands("expansion.md", section=1))
    wait_until(lambda: not lab.allocations(), 600, every=0.5)
    lab.assert_complete(8, "expansion")
    assert lab.db.jobs.distinct("provenance.host") == ["n1", "n2"]
    assert all(3.62 < row["v_a_mean"] < 3.68 for row in lab.json("results", "expansion"))
