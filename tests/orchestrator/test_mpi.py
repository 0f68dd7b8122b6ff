import math

import pytest

from orchestrator.errors import WorkError
from orchestrator.host import mpi, slurm
from orchestrator.host.workspace import Workspace
from tests.support import Lab


@pytest.mark.parametrize("ranks", [1, 3])
def test_any_number_of_ranks_gives_the_same_answer_and_one_bad_item_hangs_nothing(tmp_path, ranks):
    found = mpi.run(Workspace(Lab(tmp_path).root), ["here"] * ranks, math.sqrt, [4, 9, -1, 16])
    error = "ValueError: expected a nonnegative input, got -1.0"
    assert sorted(found) == [(0, 2, None), (1, 3, None), (2, None, error), (3, 4, None)]


def test_a_launcher_that_starts_too_few_ranks_is_caught(tmp_path):
    Lab(tmp_path).configure(mpi_launcher="mpirun -np 1")
    with pytest.raises(WorkError, match="2 ranks were started, but MPI sees 1"):
        list(mpi.run(Workspace(tmp_path), ["here"] * 2, math.sqrt, [4, 9]))


def test_a_launcher_that_cannot_cross_nodes_leaves_the_work_to_one_node(tmp_path, capsys):
    Lab(tmp_path).configure(multi_node_launcher="false")
    assert sorted(mpi.run(Workspace(tmp_path), ["a", "b"], math.sqrt, [4, 9])) == [(0, 2, None), (1, 3, None)]
    assert "cores of a alone" in capsys.readouterr().err


def test_slurms_notations():
    assert slurm.cpus_per_node("72(x2),36") == [72, 72, 36]
