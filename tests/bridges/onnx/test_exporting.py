"""Models that `to_onnx` writes pass the checker, and compute the same in ONNX Runtime."""

import itertools

import numpy as np
import pytest

import customops as co
import customops.graph
from customops.bridges.onnx import writers  # noqa: F401
from customops.core.catalog.lowerings import lowering_of
from customops.ops import nn, rnn
from tests.bridges.onnx.models import assert_same, custom_nodes, exported, runtime

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check(f, *inputs, specs=None, tolerance=None):
    model = exported(co.trace(f, *(specs or inputs)))
    assert not custom_nodes(model)
    assert_same(runtime(model)(*inputs), f(*inputs), tolerance)
    assert_same(co.from_onnx(model)(*inputs), f(*inputs), tolerance)
    return model


WRITTEN = [
    name
    for name in co.list_ops()
    if (cls := co.get(name)).__module__.startswith("customops.")
    and not issubclass(cls, (co.graph.Call, co.graph.Cond, co.graph.Scan))
    and lowering_of("onnx", object.__new__(cls))
]


def inputs_for(op, rng):
    def draw(i):
        whole = op.__settings__.domains and op.__settings__.domain(i).is_integer
        return rng.integers(0, 3, (3, 3)) if whole else rng.uniform(-1.5, 1.5, (3, 3))

    return list(itertools.islice(op.examples(rng), 1)) or [
        list(map(draw, range(op.__settings__.fewest)))
    ]


@pytest.mark.parametrize("name", WRITTEN)
def test_every_writer(name, rng):
    compared = 0
    dtypes = ["float32"] if name == "linalg.det" else ["float32", "float64"]
    for op, dtype in itertools.product(co.get(name).variants(), dtypes):
        for example in inputs_for(op, rng):
            xs = [x.astype(dtype) if x.dtype.kind == "f" else x for x in map(np.asarray, example)]
            model = exported(co.trace(lambda *xs, op=op: op(*xs), *xs))
            if not custom_nodes(model):
                assert_same(runtime(model)(*xs), op(*xs))
                compared += 1
    assert compared


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "float64"])
def test_rounding_and_signs(dtype):
    a, b = np.array(list(itertools.product([-7, -6, 0, 7], [-3, 0, 2]))).T.astype(dtype)
    check(lambda a, b: (a // b, a % b, np.fmod(a, b), -a, a / b, np.maximum(a, b), a.sum()), a, b)


def test_booleans_and_promotion():
    a, b = np.array([True, False, True]), np.array([1, -2, 3], np.int16)
    check(lambda a, b: (a + a, a * b, np.where(b, a, ~a), a.max(), a.mean(), b >> 1, a < ~a), a, b)


def test_formulas_keep_their_relative_accuracy():
    x = np.array([-5.0, -0.3, -1e-9, 0.0, 1e-20, 1e-5, 0.24, 0.9, 7.0])
    special = co.ops.special
    functions = [np.expm1, np.log1p, np.sinh, np.arcsinh, np.arctanh, np.arctan, np.arcsin]
    functions += [special.erf, special.erfc, special.ndtr, special.expit]
    model = exported(co.trace(lambda x: [f(x) for f in functions], x))
    for f, y in zip(functions, runtime(model)(x), strict=True):
        np.testing.assert_allclose(y, f(x), rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "f", [np.arctan2, np.hypot, np.logaddexp, np.floor_divide, lambda a, b: np.arcsin(a)]
)
def test_formulas_at_infinities_and_nan(f, dtype):
    values = np.array([-np.inf, -2.5, 0, 1, np.inf, np.nan], dtype)
    check(f, *np.meshgrid(values, values))


def test_extremes_of_large_unsigned_integers():
    check(lambda x: (x.max(0), x.min()), np.array([[3, 2**64 - 2], [2**63 + 1, 7]], np.uint64))


def numpy_code(x):
    y = np.einsum("ij,kj->ik", x, np.roll(x, 2, 0))[::-1, 1:] / x.shape[0]
    z = co.at(x)[1::2, -1].add(np.std(x))
    return np.sort(y, 0).reshape(-1), np.pad(z, 1, "edge")[-20::-1], np.triu(z), x[x > 0]


def loops(x):
    def step(h, row):
        h = co.cond(row[0] > 0, lambda: np.tanh(h + row), lambda: h * np.mean(x))
        return h, h.sum()

    return co.scan(step, x[0], x, reverse=True)


@pytest.mark.parametrize("f", [numpy_code, loops, co.grad(lambda x: np.sum(loops(x)[1]))])
def test_graphs_with_named_sizes(f, rng):
    model = check(f, rng.normal(size=(5, 3)), specs=[co.Spec(("n", 3))])
    x = rng.normal(size=(2, 3))
    assert_same(runtime(model)(x), f(x))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_network_and_its_gradient(dtype, rng):
    def loss(x, w, params):
        y = nn.max_pool(nn.relu(nn.conv(x, w, padding=1)), 2, 2, 1, ceil_mode=True)
        y = nn.avg_pool(y, 2, 1).reshape(x.shape[0], 2, -1)
        return np.sum(rnn.gru(y, params, hidden_size=2)[0])

    inputs = [rng.normal(size=s).astype(dtype) for s in [(2, 1, 5, 5), (2, 1, 3, 3), 48]]
    specs = [co.Spec(("n", 1, 5, 5), dtype), *inputs[1:]]
    check(lambda *xs: (loss(*xs), *co.grad(loss, (0, 1, 2))(*xs)), *inputs, specs=specs)


def test_names_weights_and_repeated_outputs():
    x = co.parameter(("n", None), "float32", name="x")
    w = co.constant(np.float32(2), name="w")
    y = co.named(co.named(x * w, "output_1") + 1.5, "y")
    model = exported(co.Graph([y, x, y, w], [x], name="net"))
    graph, data = co.from_onnx(model), np.ones((2, 3), np.float32)
    assert (graph.name, list(graph.weights), graph["output_1"].shape) == ("net", ["w"], ("n", None))
    assert_same(runtime(model)(data), [data + 2.5, data, data + 2.5, np.float32(2)])


def test_stop_gradient_survives():
    graph = co.from_onnx(exported(co.trace(lambda x: x * co.stop_gradient(x), co.Spec(()))))
    assert co.grad(graph)(3.0) == 3.0


@co.register("tests.onnx.straight_through")
class StraightThrough(co.UserFunction):
    step: float = 1.0
    signature = "()->()"

    def forward(self, ctx, x):
        return np.rint(x / self.step) * self.step

    def backward(self, ctx, g):
        return g


@co.register("tests.onnx.opaque")
class Opaque(StraightThrough):
    table: object = None
    version = 3

    def forward(self, ctx, x):
        return np.asarray(x) * self.table


class Outer(co.UserFunction):
    signature = "(m),(n)->(m,n)"

    def forward(self, ctx, a, b):
        return np.outer(a, b)


def test_a_traceable_op_is_standard_unless_it_is_kept():
    op, x = StraightThrough(0.5), np.array([0.3, 1.2])
    check(op, x)
    for keep in (True, [StraightThrough], ["tests.onnx.straight_through"], op):
        graph = co.from_onnx(exported(co.trace(op, x), keep=keep))
        assert_same(co.grad(lambda x, graph=graph: np.sum(graph(x)))(x), np.ones(2))


def test_an_op_that_the_engine_loops_over(rng):
    check(Outer(), rng.normal(size=(4, 1, 2)), rng.normal(size=(5, 3)))


def test_any_other_op_comes_back_through_the_registry():
    op, x = Opaque(0.1, np.array([2.0, np.inf])), np.ones(2)
    model = exported(co.trace(lambda x: np.exp(co.cond(x[0] > 0, op, np.sin, op(x))), x))
    (node,) = custom_nodes(model)
    attributes = {item.name: item for item in node.attribute}
    assert (attributes["name"].s, attributes["version"].i) == (b"tests.onnx.opaque", 3)
    graph = co.from_onnx(model)
    assert op in [node.op for node in graph.nodes]
    assert_same(graph(x), np.exp([4.0, np.inf]))
    attributes["name"].s = b"tests.onnx.absent"
    with pytest.raises(co.UnknownOpError, match=r"tests\.onnx\.absent"):
        co.from_onnx(model)


def test_a_nameless_op_may_call_one_that_needs_arrays():
    inner = Opaque(table=np.array(3.0))

    class Wrapper(StraightThrough):
        def forward(self, ctx, x):
            return inner(x) + 1

    assert co.from_onnx(exported(co.trace(Wrapper(), co.Spec(()))))(2.0) == 7.0


def test_complex_values_and_factorizations_come_back(rng):
    def f(x):
        return np.abs(np.fft.fft(x)), np.linalg.solve(x, x[0])

    x = rng.normal(size=(3, 3))
    assert_same(co.from_onnx(exported(co.trace(f, x)))(x), f(x))


def test_what_cannot_be_written():
    class Nameless(StraightThrough):
        def forward(self, ctx, x):
            return np.asarray(x)

    with pytest.raises(co.SerializationError, match=r"Nameless.*co\.register"):
        co.to_onnx(co.trace(Nameless(), co.Spec(2)))
    with pytest.raises(co.UnsupportedError, match="state"):
        co.to_onnx(co.trace(lambda x: co.read_value(x, "id"), co.Spec(2)))
    with pytest.raises(co.InputError, match="expected a Graph"):
        co.to_onnx(np.sin)


@co.register("tests.onnx.median")
class Median(co.UserFunction):
    signature = "(n)->()"

    def forward(self, ctx, x):
        s, n = np.sort(x), x.shape[0]
        return (s[n // 2 - 1] + s[n // 2]) / 2 if n % 2 == 0 else s[n // 2]


def test_a_forward_that_branches_on_a_named_size_stays_one_node():
    graph = co.from_onnx(co.to_onnx(co.trace(Median(), co.Spec("n"))))
    for x in (np.array([1.0, 5, 2, 7]), np.array([1.0, 5, 2])):
        assert graph(x) == np.median(x)


@co.register("tests.onnx.bisection")
class Bisection(co.UserFunction):
    signature = "()->()"

    def forward(self, ctx, x):
        low = np.zeros_like(x)
        for step in 2.0 ** np.arange(2, -6, -1):
            low = np.where((low + step) ** 2 > x, low, low + step)
        return low

    def backward(self, ctx, g):
        return g / (2 * ctx.outputs[0])


def test_a_gradient_that_the_formula_lacks_is_not_lost_in_silence():
    graph = co.trace(Bisection(), co.Spec(()))
    with pytest.warns(UserWarning, match=r"keep=\[Bisection\]"):
        assert co.from_onnx(co.to_onnx(graph))(4.0) == 2
    assert co.grad(co.from_onnx(co.to_onnx(graph, keep=[Bisection])))(4.0) == 0.25
