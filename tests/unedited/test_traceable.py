"""Code that never heard of customops differentiates as it is."""

import importlib.util
import linecache
import threading
import traceback

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import customops as co
from customops.core import origins
from tests.unedited import forms

X = np.array([0.3, 0.7, 0.9])
FORMS = {name[5:]: f for name, f in vars(forms).items() if name.startswith("form_")}
NEED_VALUES = {"vectorize", "ignored_arguments"}


def differences(f, x=X):
    return np.array([(f(x + 1e-6 * v) - f(x - 1e-6 * v)) / 2e-6 for v in np.eye(len(x))])


@pytest.mark.parametrize("name", FORMS)
def test_form(name):
    plain, f = FORMS[name], co.traceable(FORMS[name])
    expected = differences(plain)
    assert f(X) == plain(X) and type(f(X)) is type(plain(X))
    value, gradient = co.value_and_grad(f)(X)
    assert_allclose([value, *gradient], [plain(X), *expected], rtol=1e-6, atol=1e-8)
    assert_allclose(co.jvp(f, (X,), (X,))[1], expected @ X, rtol=1e-6)
    assert_allclose(co.hessian(f)(X), differences(co.grad(f)), rtol=1e-5, atol=1e-6)
    if name not in NEED_VALUES:
        assert_allclose(co.vmap(co.grad(f))(np.stack([X, X]))[1], gradient)
        assert_allclose(co.trace(co.grad(f), X)(X), gradient)


def test_a_global_is_the_real_one():
    before = forms.calls
    co.grad(co.traceable(forms.form_global))(X)
    assert forms.calls == before + 1


def test_an_argument_that_is_not_differentiated_can_be_written_to_and_is_private():
    def f(x, out):
        out[:] = x**2
        return out.sum()

    out = np.zeros(3)
    assert_allclose(co.grad(co.traceable(f))(X, out), 2 * X)
    assert not out.any()
    co.traceable(f)(X, out)
    assert_allclose(out, X**2)


def test_an_array_that_others_can_see_does_not_take_a_derivative():
    def get():
        return forms.GRID

    def f(x):
        get()[0] = x[0]

    with pytest.raises(co.TracingError):
        co.grad(co.traceable(f))(X)


def test_other_threads_and_hooks_see_no_change():
    seen = []

    class Op(co.UserFunction):
        def forward(self, ctx, x):
            seen.append(np.zeros(1))
            return x

        def backward(self, ctx, g):
            return g

    def f(x):
        thread = threading.Thread(target=lambda: seen.append(np.zeros(1)))
        thread.start()
        thread.join()
        return Op()(x).sum()

    co.grad(f)(X)
    co.grad(co.traceable(lambda x: Op()(x).sum()))(X)
    co.grad(co.traceable(lambda x: threading.Thread(target=print) and x.sum()))(X)
    assert [type(x) for x in seen] == [np.ndarray] * 3


def test_a_traceback_shows_the_users_line():
    def f(x):
        return np.zeros(2) + x

    with pytest.raises(ValueError, match="broadcast") as caught:
        co.grad(co.traceable(f))(X)
    assert "return np.zeros(2) + x" in "".join(traceback.format_tb(caught.tb))


def test_math_raises_outside_its_domain_as_it_does_for_floats():
    with pytest.raises(ValueError, match=r"math domain|nonnegative"):
        co.grad(co.traceable(lambda x: forms.math.sqrt(x)))(-1.0)


SOURCE = "import numpy as np\ndef f(x):\n    y = np.zeros(2)\n    y[0] = {}\n    return y.sum()\n"


@pytest.mark.parametrize("file", ["<cell 1>", "<string>"])
def test_a_notebook_cell_and_code_without_source(file, monkeypatch):
    source, space = SOURCE.format("np.array([x * x]).sum()"), {"__name__": "__main__"}
    if file != "<string>":
        monkeypatch.setitem(linecache.cache, file, (1, None, source.splitlines(True), file))
    exec(compile(source, file, "exec"), space)
    assert co.grad(co.traceable(space["f"]))(3.0) == 6


def test_a_file_that_has_changed_since_it_was_imported_is_not_run(tmp_path):
    path = tmp_path / "changing.py"
    path.write_text(SOURCE.format("x * x"))
    spec = importlib.util.spec_from_file_location("changing", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    path.write_text(SOURCE.format("x + x"))
    assert co.grad(co.traceable(module.f))(3.0) == 6


class Polar(co.UserFunction):
    """Its hooks start from np.zeros and use math, so they can be traced only when rewritten."""

    signature = "(2)->(2)"

    def forward(self, ctx, p):
        out = np.zeros(2)
        out[0], out[1] = p[0] * forms.math.cos(p[1]), p[0] * forms.math.sin(p[1])
        return out

    def backward(self, ctx, g):
        r, angle = ctx.inputs[0]
        c, s = forms.math.cos(angle), forms.math.sin(angle)
        return np.array([[c, s], [-r * s, r * c]]).dot(g)


def test_hooks_are_traced_by_the_same_means(jax64):
    def same(p):
        return p[0] * jax.numpy.stack([jax.numpy.cos(p[1]), jax.numpy.sin(p[1])])

    expected = jax.hessian(same)(X[:2])
    assert_allclose(co.hessian(Polar())(X[:2]), expected)
    assert_allclose(jax.hessian(co.to_jax(Polar(), native=True))(X[:2]), expected)


def test_percent_formats_a_tensor():
    texts = []

    def f(x):
        texts.extend(["%g" % x[0], "%.2f %d" % (x[1], 3), "%(a)g" % {"a": x[2]}])  # noqa: UP031
        return np.sum(x % 0.5)

    assert co.grad(co.traceable(f))(X).tolist() == [1, 1, 1]
    assert texts == ["0.3", "0.70 3", "0.9"]


@pytest.mark.parametrize(
    ("module", "file", "expected"),
    [
        ("scipy.integrate._ivp.rk", "/modules/scipy/integrate/_ivp/rk.py", False),
        ("pandas.core", "/elsewhere/site-packages/pandas/core.py", False),
        ("model", "/modules/model.py", True),
    ],
)
def test_a_library_is_known_wherever_it_lies(module, file, expected):
    function = eval(compile("lambda: 0", file, "eval"), {"__name__": module})
    assert origins.is_users(function) == expected


def test_a_view_of_an_array_that_the_code_still_holds_is_not_taken_for_a_new_one():
    held = [np.zeros(4)]

    def f(x):
        view = held[0][1:]
        view[:] = x
        return np.sum(held[0])

    with pytest.raises(co.TracingError):
        co.grad(co.traceable(f))(X)
