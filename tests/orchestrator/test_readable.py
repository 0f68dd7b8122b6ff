import re

from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.results.readable import table

VALUES = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False) | st.sampled_from(["", "<b>{x}</b>", "&"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["<i>", "a_ev", "b"]), inner),
    max_leaves=15,
)


@settings(derandomize=True, deadline=None)
@given(VALUES)
def test_any_value_gives_only_table_markup_and_no_empty_cell(value):
    page = str(table(value))
    assert set(re.findall(r"</?(\w+)", page)) <= {"table", "tr", "th", "td"}
    assert "<td></td>" not in page
    assert "None" not in page


def test_records_share_a_table_whose_headings_have_units():
    page = table({"small": {"mae_ev": 0.123456, "r2": None}, "large": {"mae_ev": 2, "r2": None}, "none": {}})
    assert re.findall(r"<t[hd]>([^<]*)", page) == ["", "MAE (eV)", "small", "0.1235", "large", "2"]
