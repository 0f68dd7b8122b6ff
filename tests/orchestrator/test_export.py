import csv
import io
import json

import pyarrow.parquet as pq

from orchestrator.results.export import WRITERS

ROWS = [
    {"job_id": "a", "gap_ev": 1, "file": '=HYPERLINK("x")', "dft": {"basis": "dzp"}, "shift": -0.5},
    {"job_id": "b", "gap_ev": 2.5, "file": 'a,"b"\nc', "levels": [1, 2], "shift": None},
]


def written(form, rows=ROWS):
    WRITERS[form](lambda: iter(rows), file := io.BytesIO())
    return file.getvalue()


def test_json_round_trips():
    assert [json.loads(written("json", rows)) for rows in (ROWS, [])] == [ROWS, []]


def test_csv_has_every_column_and_keeps_text_from_being_a_formula():
    first, second = csv.DictReader(io.StringIO(written("csv").decode(), newline=""))
    assert (first["file"], first["shift"], first["dft.basis"]) == ('\'=HYPERLINK("x")', "-0.5", "dzp")
    assert (second["file"], second["levels"]) == (ROWS[1]["file"], "[1, 2]")


def test_parquet_has_one_type_for_each_column():
    table = pq.read_table(io.BytesIO(written("parquet"))).to_pydict()
    assert (table["gap_ev"], table["shift"], table["levels"]) == ([1.0, 2.5], [-0.5, None], [None, "[1, 2]"])
