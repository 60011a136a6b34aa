"""`to_dict` and `from_dict`."""

import json
from typing import Any

import numpy as np
import pytest

import customops as co


@co.register("tests.holder")
class Holder(co.UserFunction):
    value: Any = None

    def forward(self, ctx, x):
        return x


@co.register("tests.versioned")
class Versioned(Holder):
    version = 2

    @classmethod
    def deserialize(cls, state, version):
        return cls(state["value"] if version == 2 else state["old"] * 10)


# The stored form of each kind of value. Saved data depends on these, so they never change.
STORED = [
    ([1, 2.0, "a", None, True], [1, 2.0, "a", None, True]),
    ({"a": {"b": ()}}, {"a": {"b": {"$tuple": []}}}),
    ({1: 2}, {"$dict": [[1, 2]]}),
    ({"$tuple": []}, {"$dict": [["$tuple", []]]}),
    (-np.inf, {"$float": "-inf"}),
    (float("nan"), {"$float": "nan"}),
    (1 - 2j, {"$complex": [1.0, -2.0]}),
    (b"ab", {"$bytes": "YWI="}),
    (slice(1, None, -1), {"$slice": [1, None, -1]}),
    (..., {"$ellipsis": None}),
    (np.dtype("float32"), {"$dtype": "<f4"}),
    (np.float32, {"$type": "numpy.float32"}),
    (np.int16(1), {"$scalar": {"dtype": "<i2", "shape": [], "data": "AQA="}}),
    (
        np.array([[1, 2], [3, 4]], "uint8").T,
        {"$array": {"dtype": "|u1", "shape": [2, 2], "data": "AQMCBA=="}},
    ),
    (co.Spec((2, "n"), "bool"), {"$spec": [[2, {"$dim": [[1, "n"]]}], "|b1"]}),
    (Holder(1), {"$op": {"name": "tests.holder", "version": 1, "state": {"value": 1}}}),
]


@pytest.mark.parametrize(("value", "stored"), STORED)
def test_a_value_survives_strict_json_with_its_type(value, stored):
    data = {"name": "tests.holder", "version": 1, "state": {"value": stored}}
    assert json.loads(json.dumps(co.to_dict(Holder(value)), allow_nan=False)) == data
    assert co.from_dict(data) == Holder(value)


@pytest.mark.parametrize("value", [len, {1}, np.array([None]), [object()]])
def test_a_value_that_cannot_be_stored_is_refused(value):
    with pytest.raises(co.SerializationError, match=r"Holder\.serialize.*'value'"):
        co.to_dict(Holder(value))


def test_a_subclass_does_not_borrow_its_parents_name():
    with pytest.raises(co.SerializationError, match=r"co\.register"):
        co.to_dict(type("Child", (Holder,), {})())


def test_an_older_version_reaches_deserialize_and_a_newer_one_raises():
    data = {"name": "tests.versioned", "version": 1, "state": {"old": 4}}
    assert co.from_dict(data) == Versioned(40)
    with pytest.raises(co.SerializationError, match="version 3, which is newer"):
        co.from_dict(data | {"version": 3})


GOOD = {"name": "tests.holder", "version": 1, "state": {}}


@pytest.mark.parametrize(
    "data",
    [
        None,
        "text",
        {"name": "tests.holder"},
        GOOD | {"name": 3},
        GOOD | {"name": "os.system"},
        GOOD | {"version": "1"},
        GOOD | {"version": True},
        GOOD | {"state": []},
        GOOD | {"state": {"other": 1}},
        *(
            GOOD | {"state": {"value": value}}
            for value in [
                {"$pickle": ""},
                {"$tuple": 3},
                {"$tuple": [], "more": 1},
                {"$dtype": "O"},
                {"$dtype": "f4,,"},
                {"$type": "os.system"},
                {"$dim": [["a", "b"]]},
                {"$array": {"dtype": "<f8", "shape": [9], "data": "AAAA"}},
                {"$array": 3},
                {"$op": {}},
            ]
        ),
    ],
)
def test_malformed_data_gets_a_customops_error(data):
    with pytest.raises(co.CustomOpsError):
        co.from_dict(data)
