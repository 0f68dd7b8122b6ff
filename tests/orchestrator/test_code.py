"""Which edits count as a change of `features`."""

import pytest

from orchestrator.errors import InputError
from orchestrator.host.workspace import Workspace
from orchestrator.lifecycle import code
from tests.support import Lab

FILES = {
    "mine.py": '''
import helper
import importlib
import numpy as np
import plug
import tools.deep
import tools.units as u
from math import sin as wave
from tools import table
from orchestrator.campaign import Campaign, Parameters

CUTOFF = 1.0
LIMITS = {}
LIMITS["low"] = 2.0
UNUSED = 3.0
star = 0
from starred import *
_ = LIMITS.setdefault("high", 20.0)
np.set_printoptions(linewidth=int(21.0))


def weighted(method):
    return lambda self, run: self.third * method(None, run)


class Own(Parameters):
    width: float = 4.0
    count: int = 5


class Base(Campaign):
    def features(self, run):
        return {"base": 6.0}


class Mine(Base):
    parameter_type = Own
    weight = 7.0
    first = 22.0
    second = 23.0
    third = 24.0
    fourth = 25.0

    def jobs(self):
        return [8.0] * self.parameters.count

    def calculation(self, inputs):
        return 9.0

    def scaled(self):
        return self.weight * self.parameters.width

    @weighted
    def features(self, run, k=first):
        """Ten."""
        print(self.__class__.second, tools.TOP, importlib.import_module("dynamic"))
        from lazy import late

        return super().features(run), CUTOFF, LIMITS, helper.used(), u.BOHR, wave, table.ALL, star, late, self.scaled()

    def train(self, data):
        return helper.other(), 11.0
''',
    "helper.py": "def inner():\n    return 12.0\ndef used():\n    return inner()\ndef other():\n    return 13.0\n",
    "lazy.py": "late = 14.0\nnever = 15.0\n",
    "starred.py": "star = 16.0\n",
    "tools/__init__.py": "TOP = 26.0",
    "dynamic.py": "x = 27.0",
    "plug.py": "from tools.table import listed\n@listed\ndef more():\n    return 28.0\n",
    "tools/units.py": "from .deep import VALUE\nBOHR = VALUE\nOTHER = 17.0\n",
    "tools/deep.py": "VALUE = 18.0\n",
    "tools/table.py": "ALL = []\ndef listed(f):\n    ALL.append(f)\n@listed\ndef entry():\n    return 19.0\n",
}
COUNTS = [f"= {n}.0" for n in (1, 2, 7)] + [f" {n}.0" for n in (6, 12, 14, 16, 18, 19, 20, 22, 23, 24, 26, 27, 28)]
DOES_NOT = [f" {n}.0" for n in (3, 9, 11, 13, 15, 17, 25)] + ["(21.0", "[8.0", "Ten."]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return Workspace(Lab(tmp_path_factory.mktemp("code")).root)


def features_digest(workspace, old="\0", new="", **parameters):
    for name, text in FILES.items():
        (workspace.root / name).parent.mkdir(exist_ok=True)
        (workspace.root / name).write_text(text.replace(old, new))
    return code.load(workspace, "mine.py:Mine", {"name": "x", **parameters}, afresh=True).code["features"]


@pytest.mark.parametrize("old", [*COUNTS, *DOES_NOT])
def test_an_edit_counts_only_if_features_can_reach_it(workspace, old):
    assert "".join(FILES.values()).count(old) == 1
    assert (features_digest(workspace, old, old + "1") != features_digest(workspace)) == (old in COUNTS)


def test_another_function_under_the_same_name_counts(workspace):
    assert features_digest(workspace, "import sin", "import cos") != features_digest(workspace)


def test_a_parameter_counts_only_if_features_names_it(workspace):
    assert features_digest(workspace, count=9) == features_digest(workspace) != features_digest(workspace, width=9)


def test_a_property_of_the_parameters_counts(workspace):
    def with_factor(factor):
        text = f"    count: int = 5\n    scaled = property(lambda self: {factor} * self.count)"
        return features_digest(workspace, "    count: int = 5", text)

    assert with_factor(2) != with_factor(3)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("empty.py", "", "defines no subclass"),
        ("broken.py", "def (", "SyntaxError"),
        ("random.py", "", "name of an installed module"),
        ("uses.py", "import random", "name of an installed module"),
        ("a.b.py", "", "Rename it"),
    ],
)
def test_a_file_that_cannot_serve_is_named(tmp_path, name, text, message):
    (tmp_path / "random.py").touch()
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        code.campaign_class(name, tmp_path)
