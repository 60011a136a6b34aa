"""What the node cases leave out: old opsets, named sizes, gradients and edits."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, parser

import customops as co
from customops.bridges.onnx.converters import _table
from tests.bridges.onnx.models import assert_same, custom_nodes, exported, make, runtime, single

IMAGE = np.random.default_rng(0).normal(size=(2, 3, 5, 7)).astype(np.float32)
NAMED = ("n", 3, "h", "w")
KERNEL = IMAGE[:, :, :3, :2].copy()
END = np.iinfo(np.int64).max


def floats(*values):
    return np.array(values, np.float32)


def text(body, opset=21):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>\n{body}')


def check(model, *inputs):
    """The graph, and the model that it is written as, agree with ONNX Runtime on the original."""
    expected, graph = runtime(model)(*inputs), co.from_onnx(model)
    assert_same(graph(*inputs), expected)
    again = exported(graph)
    assert not custom_nodes(again)
    assert_same(runtime(again)(*inputs), expected)
    assert_same(co.from_onnx(again)(*inputs), expected)
    return graph


POOL = {"kernel_shape": [2, 2], "strides": [2, 2]}
NODES = [
    *[(name, (), {"opset": 11}) for name in ("Softmax", "LogSoftmax", "Hardmax")],
    ("Softmax", (), {"opset": 9, "axis": 2}),
    ("Softmax", (), {"opset": 13, "axis": 1}),
    ("Clip", (), {"opset": 9, "min": -0.5}),
    ("Slice", (), {"opset": 9, "starts": [1, -4], "ends": [1000, -1], "axes": [2, 3]}),
    ("Slice", ([-1, 1], [-END, END], [2, 3], [-2, 3]), {}),
    ("Slice", ([-9, -END], [-END, -9], [2, 3], [-2, -1]), {}),
    ("Slice", ([-2, -7], [-END, -9], [2, 3], [-2, -1]), {}),
    ("Pad", (), {"opset": 9, "pads": [0, 0, 1, -2, 0, 0, -1, 3], "value": 1.5}),
    ("Pad", ([0, 0, 2, 1, 0, 0, 1, 3],), {"mode": "reflect"}),
    ("Split", (), {"opset": 11, "split": [1, 2], "axis": 1, "outputs": 2}),
    ("Split", (), {"num_outputs": 3, "axis": 3, "outputs": 3}),
    ("Unsqueeze", (), {"opset": 11, "axes": [-1, 0]}),
    ("ReduceL2", (), {"opset": 11, "axes": [-1, 1], "keepdims": 0}),
    ("TopK", (), {"opset": 9, "k": 2, "outputs": 2}),
    ("Flatten", (), {"axis": 2}),
    ("Upsample", (floats(1, 1, 2, 1.5),), {"opset": 9}),
    ("Upsample", (floats(1, 1, 2, 3),), {"opset": 9, "mode": "linear"}),
    ("Resize", (floats(1, 1, 0.6, 2.5),), {"opset": 10}),
    ("MaxPool", (), {**POOL, "pads": [1] * 4, "ceil_mode": 1, "outputs": 2, "opset": 22}),
    ("MaxPool", (), {**POOL, "auto_pad": "SAME_LOWER"}),
    ("AveragePool", (), {**POOL, "auto_pad": "SAME_UPPER"}),
    ("AveragePool", (), {**POOL, "ceil_mode": 1, "count_include_pad": 1}),
    ("Conv", (KERNEL,), {"auto_pad": "SAME_UPPER", "strides": [2, 3]}),
    ("ConvTranspose", (KERNEL.swapaxes(0, 1),), {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    ("LRN", (), {"size": 3, "alpha": 0.3}),
]


@pytest.mark.parametrize("shape", [None, NAMED])
@pytest.mark.parametrize(("op_type", "constants", "options"), NODES)
def test_nodes_at_fixed_and_named_sizes(op_type, constants, options, shape):
    check(single(op_type, IMAGE, *constants, shape=shape, **options), IMAGE)


def test_the_old_clip_has_finite_bounds_by_default():
    x = floats(-np.inf, 0, np.inf)
    check(single("Clip", x, opset=9), x)


def test_an_output_without_a_name_still_takes_its_share_of_a_split():
    x = np.arange(6, dtype=np.float32)
    model = make([helper.make_node("Split", ["x"], ["a", "b", ""])], {"x": x}, ["b"], opset=13)
    assert_same(co.from_onnx(model)(x), np.split(x, 3)[1])


def test_batch_normalization_of_a_vector():
    x = floats(1, 2, 4)
    check(single("BatchNormalization", x, *map(floats, (2, 3, 4, 5))), x)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("size", [[2, 3, 4, 5], [2, 1, 3, 4, 2]])
def test_an_affine_grid_for_a_named_batch(size, align_corners, rng):
    theta = rng.normal(size=(2, len(size) - 2, len(size) - 1)).astype(np.float32)
    shape = ("n", *theta.shape[1:])
    check(single("AffineGrid", theta, size, shape=shape, align_corners=align_corners), theta)


TRANSFORMS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_resize(mode, transform):
    options = {"mode": mode, "coordinate_transformation_mode": transform, "shape": NAMED}
    check(single("Resize", IMAGE, None, floats(1, 1, 2, 0.75), **options), IMAGE)
    check(single("Resize", IMAGE, None, None, [2, 3, 8, 3], **options), IMAGE)


@pytest.mark.parametrize(("op_type", "options"), [("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1})])
def test_integer_division(op_type, options):
    a, b = np.array(list(itertools.product([-7, -6, 0, 7], [-3, 2])), np.int32).T
    check(single(op_type, a, b, **options), a)


@pytest.mark.parametrize(
    ("op_type", "gates", "options"),
    [
        ("LSTM", 4, {"clip": 0.7, "input_forget": 1}),
        ("GRU", 3, {"activations": ["HardSigmoid", "Softsign"] * 2, "activation_alpha": [0.3] * 2,
                    "activation_beta": [0.4] * 2}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("RNN", 1, {}),
    ],
)  # fmt: skip
def test_recurrent_nodes_with_lengths(op_type, gates, options, rng):
    x, w, r, b, h0 = (
        rng.normal(size=shape).astype(np.float32)
        for shape in [(5, 3, 4), (2, gates * 2, 4), (2, gates * 2, 2), (2, gates * 4), (2, 3, 2)]
    )
    options |= {"hidden_size": 2, "direction": "bidirectional", "outputs": 2}
    check(single(op_type, x, w, r, b, np.array([5, 2, 3], np.int32), **options), x)
    check(single(op_type, x, w, r, b, np.array([4, 0, 5], np.int32), h0, **options), x)


def test_named_sizes_survive_shape_arithmetic():
    model = text("""net (float[n, t, 6] x) => (float[?, ?, ?] y, float[?] steps) {
        shape = Shape(x)
        zero = Constant <value = int64 {0}> ()
        one = Constant <value = int64 {1}> ()
        two = Constant <value = int64[1] {2}> ()
        free = Constant <value = int64[1] {-1}> ()
        axes = Constant <value = int64[1] {0}> ()
        n = Gather(shape, zero)
        t = Gather(shape, one)
        rows = Mul(n, t)
        row_vector = Unsqueeze(rows, axes)
        target = Concat <axis = 0> (row_vector, two, free)
        y = Reshape(x, target)
        range = Range(zero, t, one)
        steps = Cast <to = 1> (range)
    }""")
    graph = check(model, np.ones((2, 5, 6), np.float32))
    assert [y.shape for y in graph.outputs] == [("n*t", 2, 3), ("t",)]


def test_shapes_and_axes_that_arrive_at_run_time():
    model = text("""net (float[2, 3, 5, 7] x, int64[3] shape, int64[1] axes) => (float[?, ?] y) {
        flat = Reshape(x, shape)
        y = ReduceSum <keepdims = 0> (flat, axes)
    }""")
    graph = check(model, IMAGE, np.array([0, -1, 5]), np.array([-2]))
    gradient = co.grad(lambda x: np.sum(graph(x, [6, 5, 7], [0]) ** 2))(IMAGE)
    total = IMAGE.sum((0, 1))
    assert_same(gradient, np.broadcast_to(2 * total, IMAGE.shape))
    for shape, axes in (([6, 5, 8], [0]), ([6, 5, 7], [3])):
        with pytest.raises(co.ShapeError):
            graph(IMAGE, shape, axes)


def test_pads_that_arrive_at_run_time():
    model = text("net (float[4] x, int64[2] pads) => (float[?] y) { y = Pad(x, pads) }")
    for pads in ([-1, 2], [1, -3]):
        check(model, floats(1, 2, 3, 4), np.array(pads))


def test_sequences_of_known_length():
    model = text("""net (float[n, 5] x) => (float[?, ?] y, float[?, ?] z) {
        two = Constant <value = int64 {2}> ()
        last = Constant <value = int64 {-1}> ()
        pieces = SplitToSequence <axis = 1> (x, two)
        z = SequenceAt(pieces, last)
        fewer = SequenceErase(pieces)
        more = SequenceInsert(fewer, z, last)
        y = ConcatFromSequence <axis = 1> (more)
    }""")
    check(model, IMAGE[0, :, :, 0])


def test_a_branch_that_the_sizes_decide_may_have_another_rank():
    model = text("""net (float[n, 2] x) => (float[] y) {
        n = Shape <end = 1> (x)
        one = Constant <value = int64[1] {1}> ()
        axes = Constant <value = int64[1] {0}> ()
        single = Equal(n, one)
        y = If(single) <
            then_branch = a () => (float[] t) { t = Squeeze(x, axes) },
            else_branch = b () => (float[] e) { e = Identity(x) }>
    }""")
    with pytest.raises(co.UnsupportedError, match=r"differ in rank.*shapes="):
        co.from_onnx(model)
    shapes = [co.from_onnx(model, shapes={"x": (n, 2)})["y"].shape for n in (1, 3)]
    assert shapes == [(2,), (3, 2)]


def test_branches_and_loops_see_outer_values():
    model = text("""net (float[n] x, bool flag) => (float[n] y, float[?, n] trail) {
        limit = Constant <value = int64 {5}> ()
        start = If(flag) <
            then_branch = a () => (float[n] t) { t = Mul(x, x) },
            else_branch = b () => (float[n] e) { e = Neg(x) }>
        go = Constant <value = bool {1}> ()
        y, trail = Loop(limit, go, start) <body = c (int64 i, bool on, float[n] v)
                => (bool more, float[n] next, float[n] seen) {
            last = Constant <value = int64 {2}> ()
            more = Less(i, last)
            next = Add(v, x)
            seen = Identity(v)
        }>
    }""")
    x = floats(1, -2)
    for flag, slope in ((True, 2 * x + 3), (False, floats(2, 2))):
        graph = check(model, x, np.array(flag))
        assert_same(co.grad(lambda x, f=flag, g=graph: np.sum(g(x, np.array(f))[0]))(x), slope)


@pytest.mark.parametrize("op_type", ["Elu", "Celu", "Softplus", "Mish"])
def test_activations_have_gradients_far_from_zero(op_type):
    x = floats(-200, 200)
    graph = co.from_onnx(single(op_type, x))
    assert_same(co.grad(lambda x: np.sum(graph(x)))(x), floats(0, 1))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_attention_has_a_gradient_where_a_whole_row_is_masked():
    mask = np.tri(5, k=-1, dtype=bool)

    def gradient(x, mask):
        graph = co.from_onnx(single("Attention", x, IMAGE, IMAGE, mask, opset=24))
        return co.grad(lambda x: np.sum(graph(x)))(x)

    others = gradient(IMAGE[:, :, 1:], mask[1:])
    assert_same(gradient(IMAGE, mask), np.pad(others, [(0, 0), (0, 0), (1, 0), (0, 0)]))


def test_editing_and_reshaping_a_pose_network(rng):
    def pose(shape):
        kernel = ", ".join(map(str, np.arange(12) % 5 - 2))
        return text(f"""net (float{shape} x) => (float[?, ?, ?, ?] a, float[?, ?, ?, ?] b)
            <float[2, 3, 2, 1] w = {{{kernel}}}, float[4] scales = {{1, 1, 2, 2}}> {{
            features = Conv <strides = [2, 2]> (x, w)
            b = Resize <mode = "linear"> (features, , scales)
            a = Concat <axis = 1> (b, b)
        }}""")

    graph = co.from_onnx(pose([1, 3, 8, 8]))
    heatmaps, fields = sorted(graph.outputs, key=lambda y: y.shape[1])
    peaks = co.named(co.ops.nn.max_pool(heatmaps, 3, 1, 1), "peaks")
    edited = co.Graph([co.named(heatmaps, "heatmaps"), fields, peaks], graph.inputs)
    larger = edited.reshape({"x": (1, 3, 12, 10)})
    x = rng.normal(size=(1, 3, 12, 10)).astype(np.float32)
    a, b = runtime(pose([1, 3, 12, 10]))(x)
    assert larger["peaks"].shape == b.shape
    assert_same(larger(x)[:2], [b, a])


def test_a_fixed_size_that_a_node_holds_refuses_to_be_reshaped():
    model = text("""net (float[4] x, float[9] table) => (float[?] y) {
        start = Constant <value = int64[1] {0}> ()
        end = Shape(x)
        y = Slice(table, start, end)
    }""")
    with pytest.raises(co.ShapeError, match="shapes="):
        co.from_onnx(model).reshape({"x": (6,)})
    graph = co.from_onnx(model, shapes={"x": ("n",)})
    assert graph(np.ones(6, np.float32), np.ones(9, np.float32)).shape == (6,)


def test_flattening_by_the_batch_size_follows_a_reshape():
    model = text("""net (float[1, 2, 3] x) => (float[?, ?] y) {
        batch = Shape <end = 1> (x)
        free = Constant <value = int64[1] {-1}> ()
        target = Concat <axis = 0> (batch, free)
        y = Reshape(x, target)
    }""")
    assert co.from_onnx(model).reshape({"x": (4, 2, 3)})["y"].shape == (4, 6)


def test_a_function_of_the_model_gets_its_attributes():
    model = parser.parse_model("""<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
        net (float[2] x) => (float[2] y) { y = local.Leaky <slope = 0.5> (x) }
        <domain: "local", opset_import: ["" : 21]>
        Leaky <slope> (v) => (w) { w = LeakyRelu <alpha: float = @slope> (v) }""")
    assert_same(co.from_onnx(model)(floats(-2, 2)), floats(-1, 2))


def test_the_manual_lists_every_converter():
    words = set(re.findall(r"\w+", (Path(__file__).parents[3] / "docs/onnx.md").read_text()))
    assert _table._STANDARD.keys() <= words
