"""Random programs of views and writes, as source text that runs on arrays and on Tensors alike."""

import numpy as np

VIEWS = [
    "{a}[{basic}]",
    "{a}[{basic}]",
    "{a}.T",
    "{a}.reshape(-1)",
    "{a}.ravel()",
    "{a}.reshape({a}.shape[::-1])",
    "{a}.reshape({a}.shape[::-1], order='F')",
    "np.swapaxes({a}, 0, -1)",
    "np.flip({a}, 0)",
    "np.squeeze({a}[None])",
    "np.atleast_2d({a})",
    "np.array_split({a}, 2)[1]",
    "np.diagonal({a})",
    "np.einsum('ii->i', {a})",
    "list({a})[-1]",
    "{a}.real",
    "xp.asarray({a})",
    "xp.ascontiguousarray({a})",
]
COPIES = [
    "{a}.copy()",
    "np.copy({a})",
    "{a}.flatten()",
    "{a}[{fancy}]",
    "np.sin({a})",
    "{a} * {b}",
    "{a} + 1",
    "xp.array({a})",
    "xp.zeros({a}.shape)",
    "xp.ones((3, 3))",
    "xp.zeros_like({a})",
    "np.concatenate([{a}])",
]
WRITES = [
    "{a}[{basic}] = {b}[{basic_b}]",
    "{a}[{basic}] = {scalar}",
    "{a}[{basic}] += {scalar}",
    "{a}[{basic}] *= np.cos({a}[{basic}])",
    "{a}[1:] += {a}[:-1]",
    "{a}[::-1] = {a}",
    "{a}[{fancy}] = {scalar}",
    "{a}[{fancy}] += {scalar}",
    "{a}[[0, 0]] = np.stack([{a}[-1], 2 * {a}[0]])",
    "{a}[np.arange({a}.size).reshape({a}.shape) % 2 == 0] = {scalar}",
    "{a}[{a} > 0.4] = {scalar}",
    "{a} *= {scalar}",
    "{a} -= {b}",
    "{a}.fill({scalar})",
    "{a}.flat[::2] = {scalar}",
    "{a}.sort()",
    "np.add.at({a}, {fancy}, {scalar})",
    "np.multiply.at({a}, {fancy}, {scalar})",
    "np.multiply({a}, {scalar}, out={a})",
    "np.cos({b}, out={a}, where={b} > 0.4)",
    "np.copyto({a}, {b})",
    "np.fill_diagonal({a}, {scalar})",
    "np.put({a}, [0, -1], {scalar})",
    "np.putmask({a}, {a} > 0.4, {scalar})",
    "for row in {a}: row *= {scalar}",
]


def _basic(rng, shape):
    def item(size):
        ends = sorted(rng.integers(0, size + 1, 2).tolist())
        return rng.choice(
            [f"{rng.integers(-size, size)}", f"{ends[0]}:{ends[1] + 1}", "::-1", "::2"]
        )

    items = [item(size) for size in shape[: rng.integers(1, len(shape) + 1)]]
    return ", ".join(items + [["..."], ["None"], [], [], []][rng.integers(5)])


def program(seed, x, length=14):
    """The source of `f(x, xp)`, in which every line has been seen to run on `x`."""
    rng, lines = np.random.default_rng(seed), []
    state = {"np": np, "xp": np, "v0": x.copy()}
    while len(lines) < length:
        names = [
            name for name in state if name[0] == "v" and np.ndim(state[name]) and state[name].size
        ]
        a, b = rng.choice(names[-4:]), rng.choice(names)
        parts = {
            "a": a,
            "b": b,
            "basic": _basic(rng, state[a].shape),
            "basic_b": _basic(rng, state[b].shape),
            "fancy": rng.integers(-len(state[a]), len(state[a]), 3).tolist(),
            "scalar": rng.choice(
                ["0.75", f"np.cos({b}[{'0,' * state[b].ndim}])", f"np.sin({b}.sum())"]
            ),
        }
        kind = [VIEWS, VIEWS, COPIES, WRITES, WRITES, WRITES][rng.integers(6)]
        line = str(rng.choice(kind)).format(**parts)
        if kind is not WRITES:
            line = f"v{len(lines) + 1} = {line}"
        elif not state[a].flags.writeable:
            continue
        try:
            exec(line, state)
        except (ValueError, IndexError, TypeError):
            continue
        lines.append(line)
    names = [name for name in state if name[0] == "v"]
    total = " + ".join(f"weighted({name})" for name in names)
    return "def f(v0, xp):\n" + "".join(f"    {line}\n" for line in [*lines, f"return {total}"])


def weighted(x):
    return np.sum(x * np.cos(np.arange(1.0, x.size + 1)).reshape(x.shape))
