"""Results and features as MongoDB holds them. What is stored comes back the same, or is refused."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import bson
lazy import numpy as np

MAX_BYTES = 15 * 2**20
MAX_DEPTH = 50
_ARRAY_KEYS = {"dtype", "shape", "data"}
_PAIRS = "_pairs"
_ROW_FIELDS = ("job_id", "role", "round", "core_seconds", "corrections", "source", "folder", "parents")
SCALARS = (str, int, float, bool, type(None))


def encode(value: Any, where: str = "", depth: int = 0) -> Any:
    """Make a value storable, or raise ValueError. An array becomes its `dtype`, `shape` and raw `data`."""
    if depth > MAX_DEPTH:
        raise ValueError(f"{where} is nested deeper than the limit of {MAX_DEPTH} levels")
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        if value.dtype.kind in "OV":
            raise ValueError(f"{where} is an array of objects or records; give arrays of numbers, or a list of them")
        if numpy.ma.is_masked(value) or (value.dtype.kind in "fc" and not numpy.isfinite(value).all()):
            raise ValueError(f"{where} holds NaN, infinity or a masked value; give None for what is unknown")
        if value.ndim or value.dtype.kind in "cmM":
            return {"dtype": value.dtype.str, "shape": list(value.shape), "data": value.tobytes()}
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{where} is not a finite number; give None for what is unknown")
    if isinstance(value, (*SCALARS, bytes)):
        return value
    if isinstance(value, list | tuple):
        return [encode(each, where, depth + 1) for each in value]
    if not isinstance(value, Mapping):
        raise ValueError(f"{where} is a {type(value).__name__}; give numbers, text, lists, dicts or numpy arrays")
    encoded = {key: encode(each, f"{where}.{key}" if where else str(key), depth + 1) for key, each in value.items()}
    if encoded.keys() not in (_ARRAY_KEYS, {_PAIRS}) and all(type(key) is str and key[:1] != "$" for key in encoded):
        return encoded
    return {_PAIRS: [[encode(key, where), each] for key, each in encoded.items()]}


def storable(fields: object) -> dict[str, Any]:
    """`encode`, for all of one job's result or features."""
    if not isinstance(fields, Mapping):
        raise ValueError(f"it should be a dict, and not a {type(fields).__name__}")
    try:
        size = len(bson.encode(encoded := encode(fields)))
    except (bson.errors.BSONError, OverflowError) as error:
        raise ValueError(str(error)) from None
    if size > MAX_BYTES:
        raise ValueError(f"it has {size / 2**20:.0f} MiB, and the limit for one job is {MAX_BYTES // 2**20}")
    return dict(encoded)


def decode(value: Any) -> Any:
    """The inverse of `encode`."""
    if type(value) is list:
        return [each if type(each) in SCALARS else decode(each) for each in value]
    if type(value) is not dict:
        return value
    if value.keys() == _ARRAY_KEYS:
        return np.frombuffer(bytearray(value["data"]), value["dtype"]).reshape(value["shape"])[()]
    if value.keys() == {_PAIRS}:
        return {tuple(key) if type(key) is list else key: decode(each) for key, each in value[_PAIRS]}
    return {key: each if type(each) in SCALARS else decode(each) for key, each in value.items()}


def scalars(
    features: Mapping[str, Any], inputs: Mapping[str, Any], result: Mapping[str, Any], inputs_lead: bool = False
) -> dict[str, Any]:
    """What a row has besides its inputs and result: the features that fit in a table, and what a clash would hide.

    A value whose name is taken by another becomes `feature_NAME`, `input_NAME` or `result_NAME`.
    """
    parts = {"input": inputs, "result": result}
    shown = {f"{part}_{key}": each[key] for part, each in parts.items() for key in _ROW_FIELDS if key in each}
    for key in (key for key in inputs if key in result and inputs[key] != result[key]):
        shown |= {key: inputs[key], f"result_{key}": result[key]} if inputs_lead else {f"input_{key}": inputs[key]}
    for key, value in features[_PAIRS] if features.keys() == {_PAIRS} else features.items():
        if type(value) in SCALARS and type(key) is str and not key.startswith(("_", "$")):
            others = [each[key] for each in (inputs, result) if key in each]
            if value not in others:
                shown[f"feature_{key}" if others or key in _ROW_FIELDS else key] = value
    return shown
