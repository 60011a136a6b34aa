import itertools
from xml.etree import ElementTree

import numpy as np

import customops as co
from tests.graph.ops import Softplus
from tests.graph.test_files import everything

SVG = "{http://www.w3.org/2000/svg}"


def test_printing_lists_each_node_with_its_shape():
    def net(x, flag):
        h = co.named(Softplus(2.0)(x @ co.constant(np.ones((3, 2)), name="w")), "h")
        return co.cond(flag, np.negative, lambda h: h + 1, h)

    graph = co.trace(net, co.Spec(("n", 3)), co.Spec((), bool))
    assert str(graph).splitlines() == [
        "graph net(x: float64[n, 3], flag: bool[]):",
        "  w: float64[3, 2] = constant(...)",
        "  %0: float64[n, 2] = user_matmul(x, w)",
        "  h: float64[n, 2] = graph_tests.softplus(%0, beta=2.0)",
        "  %1: float64[n, 2] = cond(flag, h)",
        "    then_branch(%0: float64[n, 2]):",
        "      %1: float64[n, 2] = negative(%0)",
        "      return %1",
        "    else_branch(%0: float64[n, 2]):",
        "      %1: float64[] = constant(1.)",
        "      %2: float64[n, 2] = add(%0, %1)",
        "      return %2",
        "  return %1",
    ]
    assert repr(graph) == "<Graph net(x: float64[n, 3], flag: bool[]) -> (float64[n, 2]), 6 nodes>"


def test_the_picture_has_a_box_for_each_node_and_none_overlap():
    graph = everything()
    groups = ElementTree.fromstring(graph._repr_svg_()).findall(f"{SVG}g")
    assert len(groups) == len(graph.ordered_ops())
    boxes = [
        [float(group.find(f"{SVG}rect").get(key)) for key in ("x", "y", "width", "height")]
        for group in groups
    ]
    for (x, y, w, h), (x2, y2, w2, h2) in itertools.combinations(boxes, 2):
        assert x + w <= x2 or x2 + w2 <= x or y + h <= y2 or y2 + h2 <= y


def test_names_cannot_act_on_a_page_or_a_terminal():
    name = "</text><script>\x1b[2J\x00\n\ud800"
    x = co.parameter((name,), name=name)
    graph = co.Graph(co.read_value(x, name), x, name=name)
    picture = ElementTree.fromstring(graph._repr_svg_())
    assert not list(picture.iter(f"{SVG}script")) and "<script>" in "".join(picture.itertext())
    assert all(line.isprintable() for line in [*str(graph).splitlines(), repr(graph)])
