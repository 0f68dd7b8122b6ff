import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import InputError
from workflows.sweep import values
from workflows.sweep.table import read_points

POINTS = (["T", "strain"], [("300", "-0.01"), ("1200.5", "0.02")])


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("1..4", "1|2|3|4"),
        ("300..1000..300", "300|600|900"),
        ("-0.2..0.3..0.1", "-0.2|-0.1|0|0.1|0.2|0.3"),
        ("1..-1", "1|0|-1"),
        ("1e-3 .. 3e-3 .. 1e-3", "0.001|0.002|0.003"),
        ("100..200..50 Ry", "100 Ry|150 Ry|200 Ry"),
        ("../a..b.data", "../a..b.data"),
    ],
)
def test_ranges(entry, expected):
    assert values.expand([entry]) == expected.split("|")
    assert values.count([entry]) == expected.count("|") + 1


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("0.1..0.5", "needs a step"),
        ("1..5..0", "needs a step"),
        ("300..100..900", "step longer"),
        ("300:900:100", "FIRST..LAST..STEP"),
        ("1...5", "FIRST..LAST..STEP"),
        ("1..1e17", "limit of 2000000"),
    ],
)
def test_a_bad_range_is_refused_at_once(entry, words):
    started = time.process_time()
    with pytest.raises(ValueError, match=words):
        values.count([entry])
    assert time.process_time() - started < 1


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(-999, 999), st.integers(1, 50), st.integers(1, 20))
def test_a_range_is_exact_and_a_finer_one_holds_the_same_text(first, step, steps):
    ends = f"{first / 100}..{(first + steps * step) / 100}"
    coarse = values.expand([f"{ends}..{step / 100}"])
    assert list(map(values.shown, coarse)) == [(first + index * step) / 100 for index in range(steps + 1)]
    assert values.expand([f"{ends}..{step / 200}"])[::2] == coarse


def test_only_numbers_become_numbers():
    texts = ["300", "-1e-3", "0.10", "nan", "1_0", "1e999", "9" * 30, "200 Ry"]
    assert list(map(values.shown, texts)) == [300, -0.001, 0.1, *texts[3:]]


@pytest.mark.parametrize(
    "content",
    [
        b"T,strain\n300,-0.01\n1200.5,0.02",
        "\ufeffsep=;\r\nT;strain;\r\n300;\u22120,01;\r\n;;\r\n1.200,5;0,02;\r\n".encode(),
        b'Points for the paper,\n,\n"T","strain"\n"300","-0.01"\n"1,200.5","0.02"\n',
        b"My points\n# T   strain\n300 \t -0.01\n# a remark\n1200.5  0.02\n",
        b",T,strain\n0,300,-0.01\n1,1200.5,0.02\n",
        "T\tstrain\r300\t-0.01\r1200.5\t0.02\r".encode("utf-16"),
    ],
)
def test_a_table_as_people_save_it(tmp_path, content):
    (tmp_path / "p.csv").write_bytes(content)
    assert read_points(tmp_path / "p.csv") == POINTS


def test_one_column_may_hold_decimal_commas_or_words(tmp_path):
    (tmp_path / "p.csv").write_text("Mesh.Cutoff\n0,5\n200 Ry\n4 4 1\n")
    assert read_points(tmp_path / "p.csv") == (["Mesh.Cutoff"], [("0.5",), ("200 Ry",), ("4 4 1",)])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("T;x\n1,200;3\n", "line 2: 1,200 could be 1200 or 1.2"),
        ("T;x\n1.200;0,5\n", "line 2: 1.200 could be 1200 or 1.2"),
        ("T,x\n300,0,5\n", "line 2: more values than keys"),
        ("T,x\n300,1\n600,\n", "line 3: x has no value"),
        ("T,x\n300,\n600,1\n", "line 2: x has no value"),
        ("T,x\n300,1\n300,1\n", "line 3: the same point as line 2"),
        ("T,x\n300,(0.5)\n", "write the minus sign first"),
        ("T,T\n1,2\n", "same key"),
        ("T (K),x\n1,2\n", "no header"),
        ("300,1\n600,2\n", "no header"),
        ("T,x\n", "no header with rows"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_line(tmp_path, content, words):
    (tmp_path / "p.csv").write_text(content)
    with pytest.raises(InputError, match=words):
        read_points(tmp_path / "p.csv")
