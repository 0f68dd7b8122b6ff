import sys
import uuid

import pytest
from ase.build import bulk
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.engines.calculation import Attempt
from orchestrator.engines.command import Command, inputs, outputs, split
from orchestrator.errors import CalculationError, InputError
from orchestrator.host.site import Site


def build(line, folder, atoms=None, extra=(), **values):
    return Command(split(line), inputs.gather(split(line), folder, values, extra, ()), values, atoms)


def run(command, tmp_path):
    folder = tmp_path / "runs" / uuid.uuid4().hex / "1"
    return command.run(Attempt(folder, Site())), folder


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_a_script_gets_its_files_and_atoms_and_what_it_writes_is_kept(tmp_path):
    script(tmp_path / "mine/count", 'echo "lines = $(wc -l < "${1#--in=}")"; head -1 structure.extxyz; cp "$2" copy')
    (tmp_path / "mine/a.txt").write_text("1\n2\n3\n")
    (tmp_path / "outside.txt").write_text("far")
    command = build("./count --in={name}.txt ../outside.txt", tmp_path / "mine", bulk("Si"), name="a")
    result, folder = run(command, tmp_path)
    assert result == {"lines": 3, "value": 2}
    assert (folder / "copy").read_text() == "far" and not (folder / "a.txt").exists()
    assert sorted(path.name for path in (tmp_path / "mine").iterdir()) == ["a.txt", "count"]


def test_the_program_its_files_and_its_values_are_in_the_id_and_nothing_else(tmp_path):
    def identity(x="1"):
        command = build(f"{tmp_path}/bin/tool data {{x}}", tmp_path, x=x)
        return command.potential_hash(Site()), command.identity()

    script(tmp_path / "bin/tool", "true")
    (tmp_path / "data").write_text("a")
    seen = [identity(), identity("2")]
    (tmp_path / "unrelated").write_text("a")
    assert identity() == seen[0]
    (tmp_path / "data").write_text("b")
    seen.append(identity())
    script(tmp_path / "bin/tool", "false")
    seen.append(identity())
    assert len(set(map(str, seen))) == 4


def test_a_value_stays_one_word_that_no_shell_reads(tmp_path):
    value = "a b; touch made $(touch made) '\"*"
    _, folder = run(build(f"{sys.executable} -c 'import sys; print(sys.argv[1:])' {{x}}", tmp_path, x=value), tmp_path)
    assert (folder / "engine.out").read_text().strip() == str([value])
    assert not (folder / "made").exists()


@pytest.mark.parametrize(
    ("line", "value", "words"),
    [
        ("sh -c 'echo {x}'", "1; touch made", "may hold only"),
        ("sort {x}", "--output=made", "an option"),
        ("{x} 1", "echo", "cannot choose the program"),
        ("echo {y}", "1", "nothing gives {y}"),
        ("echo {x} > out", "1", "no shell"),
        ("echo {x} | sort", "1", "no shell"),
        ("echo 'open", "1", "closing quotation"),
        ("./missing {x}", "1", "missing, or not executable"),
        ("no-such-program {x}", "1", "not installed"),
    ],
)
def test_what_cannot_run_as_written_is_refused(tmp_path, line, value, words):
    with pytest.raises(InputError, match=words):
        build(line, tmp_path, x=value).potential_hash(Site())


def test_quoted_shell_signs_and_braces_are_only_text(tmp_path):
    assert run(build("awk -v x={x} 'BEGIN { if (x > -3) print x * 2; }'", tmp_path, x="-2"), tmp_path)[0] == {
        "value": -4
    }


def test_a_failure_shows_the_programs_words(tmp_path):
    with pytest.raises(CalculationError, match=r"(?s)no luck.*exit status 3"):
        run(build("sh -c 'echo no luck >&2; exit 3'", tmp_path), tmp_path)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("Total energy: -1.5D+01 eV\nn = 1\nn = 2\nbad = NaN\n", {"Total_energy": -15.0, "n": 2, "bad": None}),
        ('noise\n{"a": 1.5, "b": {"c": 2}, "text": "x", "far": Infinity}\n', {"a": 1.5, "b_c": 2, "far": None}),
        ('{\n "a": 1e999,\n "b": [1]\n}\n', {"a": None}),
        ("Started at 12:30:01\nvector = 1 2 3\nx = 1,5\nstate: infeasible\n1 2\n", {}),
    ],
)
def test_printed_numbers(output, expected):
    assert outputs.numbers(output) == expected


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(allow_nan=False, allow_infinity=False), st.text())
def test_any_number_comes_back_exactly_after_any_text(number, text):
    assert outputs.numbers(f"{text}\nx = {number!r}\n")["x"] == number
