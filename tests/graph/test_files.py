import gc
import io
import json
import os
import pathlib
import random
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import customops as co
from tests.graph.ops import Softplus, reloaded

FIXTURE = pathlib.Path(__file__).parent / "fixtures" / "version_1.cops"
W = np.arange(6, dtype="float32").reshape(3, 2) / 10


def everything():
    """The graph in the fixture: each kind of node, both kinds of control flow and a user op."""
    x = co.parameter(("batch", 3), "float32", name="x")
    flag = co.parameter((), bool, name="flag")
    h = co.named(Softplus(2.0)(x @ co.constant(W, name="w")), "h")
    chosen = co.cond(flag, lambda: h * h, lambda: h / x.shape[0])
    start = co.read_value(np.zeros(2, "float32"), "total")
    total, sums = co.scan(lambda c, row: (c + row, c), start, chosen)
    outputs = [co.named(sums.reshape(2 * x.shape[0]) * x.shape[0], "y"), co.named(h, "again")]
    return co.Graph(outputs, [x, flag], [co.assign(total, "total")], "everything")


def check_everything(graph):
    x = np.float32([[1, 2, 3], [-1, 0, 1]])
    h = np.logaddexp(0, 2 * x @ W) / 2
    run, total = graph.compile(), np.zeros(2)
    for flag, rows in ((True, h * h), (False, h / 2)):
        y, again = run(x, flag)
        assert_allclose(y, 2 * np.concatenate([total, total + rows[0]]), rtol=1e-6)
        assert_allclose(again, h, rtol=1e-6)
        total = total + rows.sum(0)
    assert graph.name == "everything" and graph["y"].shape == ("2*batch",)
    assert_array_equal(graph.weights["w"], W, strict=True)


def members():
    with zipfile.ZipFile(FIXTURE) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(files, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file


def edited(change):
    files = members()
    document = json.loads(files["graph.json"])
    change(document, document["graph"])
    return zipped(files | {"graph.json": json.dumps(document)})


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def test_a_file_of_version_1_always_loads():
    check_everything(co.load(FIXTURE))


def test_a_round_trip_gives_an_equal_graph_and_the_same_bytes(tmp_path):
    co.save(everything(), tmp_path / "a.cops")
    loaded = co.load(str(tmp_path / "a.cops"))
    check_everything(loaded)
    assert loaded == everything()
    co.save(loaded, tmp_path / "b.cops")
    assert (tmp_path / "a.cops").read_bytes() == (tmp_path / "b.cops").read_bytes()


def test_unknown_sizes_containers_and_odd_arrays_survive():
    odd = [np.asfortranarray(W), np.float16([np.nan, -0.0]), np.zeros((0, 2), bool), np.array(1j)]

    def f(d):
        return np.mean(d["a"][d["a"] > 0]) / d[1].size, *odd

    graph = co.trace(f, {"a": co.Spec((None,)), 1: co.Spec((None,))})
    assert reloaded(graph) == graph
    mean, *arrays = reloaded(graph)({1: np.ones(2), "a": np.array([1.0, -1, 3])})
    assert mean == 1
    for got, expected in zip(arrays, odd, strict=True):
        assert_array_equal(got, expected, strict=True)


def test_a_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    class Unregistered(Softplus):
        pass

    def disk_full(*args, **kwargs):
        raise OSError("no space")

    path = tmp_path / "net.cops"
    path.write_bytes(b"old")
    with pytest.raises(co.SerializationError, match=r"Unregistered.*co\.register"):
        co.save(co.trace(Unregistered(), co.Spec(2)), path)
    monkeypatch.setattr(np.lib.format, "write_array", disk_full)
    with pytest.raises(OSError, match="no space"):
        co.save(everything(), path)
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == ["net.cops"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and file modes")
def test_saving_keeps_a_link_and_the_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    co.save(everything(), link)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    check_everything(co.load(target))


def test_an_ops_version_reaches_deserialize():
    def define(number):
        @co.register("graph_tests.versioned")
        class Versioned(Softplus):
            version = number

            @classmethod
            def deserialize(cls, state, version):
                return cls(state["beta"] * 10 ** (number - version))

        return Versioned

    file = io.BytesIO()
    co.save(co.trace(define(2)(3.0), co.Spec(())), file)
    define(3)
    assert co.load(file).outputs[0].node.op.beta == 30
    define(1)
    with pytest.raises(co.SerializationError, match=r"graph_tests\.versioned.*version 2.*newer"):
        co.load(file)


def resaved(encode):
    return lambda files: files | {"graph.json": encode(files["graph.json"].decode())}


@pytest.mark.parametrize(
    "change",
    [
        lambda files: dict(reversed(files.items())),
        lambda files: {"arrays/": "", ".DS_Store": "x"} | files,
        lambda files: {f"net/{k}": v for k, v in files.items()} | {"__MACOSX/net/._graph.json": ""},
        lambda files: {f"./{k}": v for k, v in files.items()},
        lambda files: {k.replace("/", "\\"): v for k, v in files.items()},
        resaved(lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
        resaved(lambda text: text.encode("utf-16")),
        resaved(lambda text: json.dumps(json.loads(text), indent=4, sort_keys=True)),
    ],
)
def test_a_file_that_was_unpacked_and_packed_again_loads(change):
    check_everything(co.load(zipped(change(members()))))


def node(graph, kind):
    return next(entry for entry in graph["nodes"] if entry["kind"] == kind)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, g: d.update(version=2), "format version 2.*newer"),
        (lambda d, g: d.update(format="other"), "format"),
        (lambda d, g: g["ops"][0]["$op"].update(name="os.system"), "registered as 'os.system'"),
        (lambda d, g: g["ops"][1]["$op"]["state"].update(gamma=1), r"softplus.*'gamma'"),
        (
            lambda d, g: node(g, "op").update(inputs=[[4, 0], [2, 0]]),
            r"user_matmul.*softplus.*cycle",
        ),
        (lambda d, g: node(g, "op").update(inputs=[[99, 0], [2, 0]]), r"user_matmul.*dangling"),
        (lambda d, g: node(g, "op").update(inputs=[[-1, 0], [2, 0]]), "dangling"),
        (lambda d, g: node(g, "op").update(inputs=[[0, 0]]), "expected 2 inputs"),
        (lambda d, g: node(g, "op").update(op=99), "no op 99"),
        (lambda d, g: node(g, "op")["outputs"][0].update(dtype="int8"), "stored as .int8"),
        (lambda d, g: node(g, "constant").update(kind="exec"), "kind is not one of"),
        (lambda d, g: node(g, "constant")["value"]["$array"].update(file="../w.npy"), "missing"),
        (lambda d, g: g.update(outputs=[[0, 1]]), "dangling"),
        (lambda d, g: g.pop("nodes"), "'nodes'"),
    ],
)
def test_a_wrong_document_is_refused_with_its_cause(change, message):
    with pytest.raises(co.CustomOpsError, match=message):
        co.load(edited(change))


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("a pickle was run",)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: io.BytesIO(), "not a zip"),
        (lambda: io.BytesIO(npy(W)), "not a zip"),
        (lambda: io.BytesIO(FIXTURE.read_bytes()[:-40]), "truncated"),
        (lambda: zipped({"x.npy": npy(W)}), "without a graph.json"),
        (lambda: zipped(members() | {"graph.json": "{"}), "not valid JSON"),
        (lambda: zipped(members() | {"graph.json": "[" * 10**6}), "max_depth"),
        (lambda: zipped(members(), zipfile.ZIP_BZIP2), "deflate"),
        (
            lambda: zipped({k: npy([Bomb()]) if "npy" in k else v for k, v in members().items()}),
            "objects",
        ),
        (
            lambda: zipped({k: npy(W.T) if "npy" in k else v for k, v in members().items()}),
            "has shape",
        ),
        (
            lambda: zipped({k: v[:-4] if "npy" in k else v for k, v in members().items()}),
            "truncated",
        ),
    ],
)
def test_a_damaged_or_foreign_file_is_refused_with_its_cause(make, message):
    with pytest.raises(co.SerializationError, match=message):
        co.load(make())


@pytest.mark.parametrize("limit", ["max_bytes", "max_json_bytes", "max_depth"])
def test_the_caller_sets_the_limits(limit):
    with pytest.raises(co.SerializationError, match=f"limit of 5.*{limit}="):
        co.load(FIXTURE, **{limit: 5})
    co.load(FIXTURE, **{limit: 10**6})


def test_loading_leaves_the_garbage_collector_as_it_was():
    with pytest.raises(co.SerializationError):
        co.load(io.BytesIO())
    assert gc.isenabled()


def test_names_are_only_text():
    name = 'x"; import os #\n[[[{{{\\ é </svg>$op' + "[" * 300
    x = co.parameter((name,), name=name)
    run = reloaded(co.Graph(co.assign(co.read_value(x, name) + x, name), x, name=name)).compile()
    assert [run(**{name: np.ones(1)})[0] for _ in range(3)] == [2, 3, 4]


def test_changed_bytes_are_refused_or_harmless():
    data, rng, original = FIXTURE.read_bytes(), random.Random(0), co.load(FIXTURE)
    refused = 0
    for _ in range(400):
        mutant = bytearray(data)
        start = rng.randrange(len(data))
        mutant[start : start + rng.choice([1, 1, 1, 9])] = rng.randbytes(rng.choice([0, 1, 1, 4]))
        try:
            assert co.load(io.BytesIO(mutant)) == original
        except co.SerializationError:
            refused += 1
    assert refused > 200


def places(data):
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


def test_changed_documents_raise_only_our_errors():
    rng = random.Random(0)
    junk = [
        None,
        True,
        -1,
        0,
        1,
        3,
        2**70,
        0.5,
        "",
        "?0",
        "op",
        "O",
        [],
        {},
        [[0, 0]],
        {"$dim": [[1]]},
    ]

    def mutate(document, graph):
        everywhere = list(places(document))
        (parent, key), (source, at) = rng.choice(everywhere), rng.choice(everywhere)
        if rng.random() < 0.2:
            del parent[key]
        else:
            parent[key] = json.loads(json.dumps(rng.choice([rng.choice(junk), source[at]])))

    refused = 0
    for _ in range(400):
        try:
            graph = co.load(edited(mutate))
        except co.CustomOpsError:
            refused += 1
        else:
            assert str(graph) and graph._repr_svg_() and reloaded(graph) == graph
    assert 200 < refused < 400


def test_the_documented_example_is_what_save_writes():
    page = (pathlib.Path(__file__).parents[2] / "docs" / "file-format.md").read_text("utf-8")
    documented = json.loads(page.split("```json")[1].split("```")[0])
    x = co.parameter(("batch", 3), name="x")
    y = co.named(np.sum(x * co.constant(np.ones(3), name="w"), axis=1), "y")
    file = io.BytesIO()
    co.save(co.Graph(y, x, name="net"), file)
    assert json.loads(zipfile.ZipFile(file).read("graph.json")) == documented
