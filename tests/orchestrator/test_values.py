import bson
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from orchestrator.store.derived import Entry
from orchestrator.store.values import decode, storable

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=4)
KEYS = TEXT | st.integers(0, 9) | st.sampled_from(["dtype", "shape", "data", "_pairs", "_id", "kind", "$a", "a.b"])
FINITE = {"allow_nan": False, "allow_infinity": False}
ARRAYS = arrays.arrays(
    arrays.floating_dtypes() | arrays.complex_number_dtypes(), arrays.array_shapes(), elements=FINITE
)
LEAVES = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(**FINITE) | TEXT | ARRAYS
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3), max_leaves=6
)


@given(st.dictionaries(KEYS, VALUES, max_size=4))
@settings(derandomize=True, database=None, deadline=None, max_examples=200)
def test_features_come_back_as_they_were_stored(features):
    made = {"attempt": "", "code": "", "library": "", "inputs": ""}
    document = Entry(made, storable(features)).document({"_id": "a", "kind": "toy"}, [])
    np.testing.assert_equal(decode(Entry.from_document(bson.decode(bson.encode(document))).values), features)
