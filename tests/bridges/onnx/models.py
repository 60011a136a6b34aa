"""Small models, and ONNX Runtime as the judge of what they compute."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import customops as co


def info(name, value, shape=None):
    code = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, code, value.shape if shape is None else shape)


def make(nodes, inputs, outputs, constants=None, opset=21, shapes=None, **options):
    """A model. `inputs` and `constants` are arrays by name, and `shapes` overrides the former's."""
    graph = helper.make_graph(
        nodes,
        "test",
        [info(name, value, (shapes or {}).get(name)) for name, value in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (constants or {}).items()],
    )
    domains = {node.domain for node in nodes} - {""}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(d, 1) for d in domains)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, **options)


def single(op_type, x, *constants, opset=21, outputs=1, shape=None, **attributes):
    """A model of one node, on an input and constants, of which None is left out."""
    names = ["" if value is None else f"c{i}" for i, value in enumerate(constants)]
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op_type, ["x", *names], results, "the_node", **attributes)
    given = {name: value for name, value in zip(names, constants, strict=True) if name}
    return make([node], {"x": x}, results, given, opset, {"x": shape})


def runtime(model):
    """The model as a function that returns a list."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [item.name for item in session.get_inputs()]
    return lambda *xs: session.run(None, dict(zip(names, map(np.asarray, xs), strict=True)))


def assert_same(actual, expected, tolerance=None):
    """Equal shapes and dtypes, and values as close as the dtype allows."""
    actual, expected = (v if isinstance(v, tuple | list) else [v] for v in (actual, expected))
    for got, want in zip(actual, map(np.asarray, expected), strict=True):
        if want.dtype.kind not in "fc":
            np.testing.assert_array_equal(got, want, strict=True)
            continue
        bound = tolerance or {"e": 4e-3, "f": 2e-5}.get(want.dtype.char, 1e-12)
        np.testing.assert_allclose(got, want, rtol=bound, atol=bound, strict=True)


def exported(graph, **options):
    """The graph's model, which has passed the checker."""
    model = co.to_onnx(graph, **options)
    onnx.checker.check_model(model, full_check=True)
    return model


def custom_nodes(model):
    return [node for node in model.graph.node if node.domain]
