"""A function of PyTorch tensors as a subject."""

# mypy: allow-untyped-calls

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.autograd import forward_ad

from ....core.arrays import Array
from ....core.errors import InputError, NotDifferentiableError
from ...measures import replaced
from ..devices import Device
from ..failures import Failure, calling
from ..subject import Arrays, Call, Can, Cotangents, Needs, Words
from .base import DeviceLost, NativeSubject, argument_names
from .nests import leaves_of, map_leaves, reached_by
from .torch_graphs import (
    drops_tangents,
    gradients_of,
    has_rule_of_its_own,
    reads_storage,
    refuse_if_opaque,
)
from .torch_modes import Application, Tensors, as_reference, plainly, under_autocast, under_vmap
from .torch_state import Generators, Modules, WatchingWrites, has_lost_cuda, restoring
from .torch_tensors import (
    TorchDevice,
    have_same_values,
    in_layout,
    is_plain,
    on_device,
    private_copy,
    to_host,
    to_tensor,
    usable_device,
)

_MODES = {"vmap": under_vmap, "autocast": under_autocast}
_WORDS = Words(
    cotangent="grad_output",
    needs="ctx.needs_input_grad",
    state="what it saved",
    to_keep="Keep what backward needs with ctx.save_for_backward, and return fresh tensors.",
    to_lay_out="Call .contiguous() before a kernel reads the memory, or pass it the strides.",
    to_repeat="Draw from PyTorch's generator or pass a seed, and fill what torch.empty gives.",
    to_stop_at_first_order=(
        "A tensor that forward computes and saves is a constant to autograd. Compute it again in "
        "backward, or mark backward with @once_differentiable."
    ),
    higher_order="with create_graph=True",
)


class _Pass(NamedTuple):
    """One forward pass."""

    leaves: Tensors
    """What autograd differentiates by. The function never sees these."""
    tensors: Tensors
    """The private copies that it was given."""
    outputs: Tensors


class TorchSubject(NativeSubject):
    package = "torch"
    words = _WORDS

    def __init__(self, f: Any, args: Sequence[Any], seed: int, device: Any = None) -> None:
        """NumPy arrays among `args` pass through, unless there is a `device` to put them on."""
        super().__init__(callable_of(f), seed)
        self.can |= Can.TAKE_VIEWS
        self._args = tuple(args if device is None else on_device(args, usable_device(device)))
        paths = argument_names(self.f, len(args))
        leaves = [
            x for path, arg in zip(paths, self._args, strict=True) for x in leaves_of(arg, path)
        ]
        reached = [*reached_by(self.f), *leaves]
        self._modules = modules = Modules(reached)
        given = [leaf for _, leaf in leaves if is_plain(leaf)]
        self._given, self.arguments = [*given, *modules.tensors], len(given)
        self.names = [path for path, leaf in leaves if is_plain(leaf)] + modules.names
        for name, x in zip(self.names, self._given, strict=True):
            if torch.nn.parameter.is_lazy(x) or x.is_meta:
                advice = "Put it on a real device." if x.is_meta else "Call the module once first."
                raise InputError(f"check: {name!r} has no values yet. {advice}")
        self.inputs = tuple(np.array(to_host(x), order="C") for x in self._given)
        chosen = any(x.requires_grad for x in given)
        self.judged = (
            *(x.requires_grad or not chosen for x in given),
            *(x.requires_grad for x in modules.tensors),
        )
        self._devices = [x.device for x in self._given]
        others = [x for _, x in reached] + [v for m in modules.modules for v in vars(m).values()]
        self._generators = Generators(self._devices, others, seed)
        self._closed_over = [x for x in others if not any(x is y for y in self._given)]
        self._written = {
            i for i, x in enumerate(self._given) if i >= len(given) and not x.requires_grad
        }
        """The inputs that it may write to: buffers, and those for which it declares that."""
        self._uploads: dict[int, tuple[Array, torch.Tensor]] = {}
        self._last_gradients: list[tuple[int, torch.Tensor, torch.Tensor]] = []
        self._retains = True
        """Whether backward can run a second time on one graph."""
        self._keeps_strides = False
        self._has_run = False

    def device(self, index: int) -> Device:
        return TorchDevice(self._devices[index])

    def value(self, inputs: Arrays) -> tuple[Array, ...]:
        with torch.no_grad():
            done = self._forward(inputs, [False] * len(inputs))
        return tuple(_like(inputs, y.detach().clone()) for y in done.outputs)

    def run(self, inputs: Arrays, needs: Needs) -> Call:
        first = self._first_forward(inputs, needs)
        outputs = [y.detach().clone() for y in first.outputs]
        pulls = itertools.count()

        def pull(cotangents: Cotangents) -> list[Array | None]:
            retains = self._retains and "mutation" not in self.allowed
            is_first = not next(pulls)
            done = first if is_first or retains else self._forward(inputs, needs)
            try:
                gradients = self._watched_backward(done, outputs, cotangents, retains)
            except Failure as failure:
                if failure.cause != "raised" or not retains:
                    raise
                done = self._forward(inputs, needs)
                gradients = self._watched_backward(done, outputs, cotangents, False)
                self._retains = False
                self.remarks[f"a second backward is refused: {failure.headline}"] = None
            return [None if g is None else _like(inputs, g) for g in gradients]

        push = functools.partial(self._push, inputs)
        return Call(tuple(_like(inputs, y) for y in outputs), pull, push)

    def run_gradients(self, inputs: Arrays, needs: Needs, cotangents: Cotangents) -> Call:
        done = self._forward(inputs, needs)
        live = [j for j, g in enumerate(cotangents) if g is not None]
        seeds = [_seed(cotangents[j], done.outputs[j]).detach().requires_grad_() for j in live]
        wanted = [leaf for leaf in done.leaves if leaf.requires_grad]
        with self._calling("backward with create_graph=True", done.tensors, backward=True):
            ys = [done.outputs[j] for j in live]
            gradients = gradients_of(ys, wanted, [g.clone() for g in seeds], create_graph=True)
            refuse_if_opaque(gradients, seeds)
        self.means_to_nest = has_rule_of_its_own(gradients, ys)

        def pull(given: Cotangents) -> list[Array | None]:
            pairs = [
                (y, _seed(g, y)) for y, g in zip(gradients, given, strict=True) if g is not None
            ]
            with self._calling("double backward", done.tensors, backward=True):
                ys, gs = [y for y, _ in pairs], [g.clone() for _, g in pairs]
                found = gradients_of(ys, [*wanted, *seeds], gs, retain_graph=True)
            return [to_host(g.detach().clone()) for g in found]

        return Call(tuple(to_host(g.detach().clone()) for g in gradients), pull)

    def use(self, needs: Needs) -> Call:
        with torch.enable_grad():
            return super().use(needs)

    def __copy__(self) -> TorchSubject:
        """For another way to call the function, which may not allow a second backward."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _retains=False, _last_gradients=[])
        return other

    def as_witness(self, reference: Any) -> NativeSubject:
        return super().as_witness(callable_of(reference))

    def under(self, mode: str) -> NativeSubject:
        other = copy.copy(self)
        other.mode, other.f = mode, torch.compile(self.f) if mode == "compile" else self.f
        return other

    def with_leaves(self, leaves: Sequence[Any]) -> tuple[Any, ...]:
        remaining = iter(leaves)
        return map_leaves(lambda _, x: next(remaining) if is_plain(x) else x, self._args)

    def code_for(self, index: int, values: str, dtype: str) -> str:
        device = self._devices[index]
        extras = f", device={str(device)!r}" * (device.type != "cpu")
        extras += ", requires_grad=True" * self.needs(self.inputs)[index]
        return f"torch.tensor({values}, dtype=torch.{dtype}{extras})"

    @contextlib.contextmanager
    def isolated(self, seeded: bool = False) -> Iterator[None]:
        with (
            self._generators.isolated(),
            super().isolated(seeded),
            self._modules.isolated(),
            restoring(self._closed_over),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            yield

    def reseed(self, backward: bool = False) -> None:
        super().reseed(backward)
        if not self.is_used:
            self._generators.reseed(backward)

    def _apply(self, tensors: Tensors) -> list[torch.Tensor]:
        apply = as_reference if self.is_witness else _MODES.get(self.mode, plainly)
        return apply(Application(self.f, self.with_leaves, self.arguments, self._modules), tensors)

    @contextlib.contextmanager
    def _calling(self, hook: str, tensors: Tensors, backward: bool = False) -> Iterator[None]:
        try:
            with calling(hook), self._modules.holding(tensors[self.arguments :]):
                self.reseed(backward)
                yield
                for device in {device for device in self._devices if device.type == "cuda"}:
                    torch.cuda.synchronize(device)  # so that a kernel's error is this call's
        except Failure as failure:
            if has_lost_cuda():
                raise DeviceLost(str(failure)) from failure.__cause__
            raise

    def _copies(self, inputs: Arrays, needs: Sequence[bool]) -> tuple[Tensors, Tensors]:
        leaves, tensors = [], []
        for i, x in enumerate(inputs):
            if self._uploads.get(i, (None,))[0] is not x:
                self._uploads[i] = x, to_tensor(x, self._devices[i])
            leaves.append(self._uploads[i][1].detach().requires_grad_(needs[i]))
            given = self._given[i]
            is_usual = i >= self.arguments or not isinstance(x, np.ndarray) or x.flags.c_contiguous
            if self._keeps_strides and is_usual and x.shape == given.shape and all(given.stride()):
                tensors.append(in_layout(leaves[-1], given.stride()))
            else:
                tensors.append(private_copy(leaves[-1], x if i < self.arguments else None))
        return leaves, tensors

    def _first_forward(self, inputs: Arrays, needs: Needs) -> _Pass:
        """The very first call shows what the function is like."""
        if self._has_run:
            return self._forward(inputs, needs)
        try:
            done = self._forward(inputs, needs)
        except Failure as failure:
            if self._keeps_strides or failure.cause != "raised":
                raise
            self._keeps_strides = True  # it may take the given layout alone
            try:
                done = self._forward(inputs, needs)
            except Failure:
                self._keeps_strides = False
                raise failure from failure.__cause__
        self._has_run, self.is_random = True, self._generators.have_drawn
        self.reads_storage = reads_storage(done.outputs, done.tensors)
        if any(y.requires_grad for y in done.outputs):
            floating = [y.is_floating_point() or y.is_complex() for y in done.outputs]
            self.frozen_outputs = [
                j for j, y in enumerate(done.outputs) if floating[j] and not y.requires_grad
            ]
        return done

    def _forward(self, inputs: Arrays, needs: Sequence[bool]) -> _Pass:
        leaves, tensors = self._copies(inputs, needs)
        nodes = [x.grad_fn for x in tensors]
        with self._calling("forward", tensors):
            outputs = self._apply(tensors)
        for i, x in enumerate(tensors):
            if i in self._written or self.is_witness or have_same_values(x, leaves[i]):
                continue
            is_dirty = x.grad_fn is not nodes[i] or (not needs[i] and any(x is y for y in outputs))
            if is_dirty or (not self.needs(self.inputs)[i] and self._writes_openly(inputs, i)):
                self._written.add(i)
                self.remarks[f"forward writes to {self.name(i)}, and declares that"] = None
            else:
                advice = "Work on a copy, or return it and call ctx.mark_dirty."
                self._report_write(f"forward overwrites {self.name(i)}. {advice}")
        return _Pass(leaves, tensors, outputs)

    def _writes_openly(self, inputs: Arrays, index: int) -> bool:
        with torch.enable_grad():
            _, tensors = self._copies(inputs, self.needs(self.inputs))
            with self._calling("forward", tensors), WatchingWrites([tensors[index]]) as watch:
                self._apply(tensors)
        return bool(watch.written)

    def _report_write(self, message: str) -> None:
        if "mutation" not in self.allowed:
            advice = "If the kernel works in place on purpose, pass allow=['mutation']."
            raise Failure("backward", "mutation", f"{message}\n{advice}")
        self.remarks[f"allowed [mutation]: {message.partition('. ')[0]}"] = None

    def _watched_backward(
        self, done: _Pass, outputs: Tensors, cotangents: Cotangents, retains: bool
    ) -> list[torch.Tensor | None]:
        """Each wanted gradient, from a backward that wrote to nothing that its caller holds."""
        watched = [
            (f"the saved input {self.name(i)}", x, x.detach().clone())
            for i, x in enumerate(done.tensors)
            if i < self.arguments or i not in self._written
        ]
        ys, seeds = [], []
        for j, (y, g) in enumerate(zip(done.outputs, cotangents, strict=False)):
            name = f"output {j}" if len(outputs) > 1 else "the output"
            watched.append((f"{name}, which the caller holds", y, y.detach().clone()))
            if retains and not self.is_witness and not have_same_values(y, outputs[j]):
                raise _reused(name)
            if g is not None:
                ys.append(y)
                seeds.append(private_copy(source := _seed(g, y), g))
                what = f"the grad_output for {name}" if len(outputs) > 1 else "its grad_output"
                watched.append((what, seeds[-1], source))
        wanted = [i for i, leaf in enumerate(done.leaves) if leaf.requires_grad]
        with self._calling("backward", done.tensors, backward=True):
            leaves = [done.leaves[i] for i in wanted]
            missing = math.nan if self.is_witness else 0
            found = gradients_of(ys, leaves, seeds, missing, retain_graph=retains)
        for what, now, before in () if self.is_witness else watched:
            if not have_same_values(now, before):
                self._report_write(f"backward overwrites {what}. Write to a new tensor.")
        earlier, self._last_gradients = self._last_gradients, []
        for i, now, before in () if self.is_witness else earlier:
            if not have_same_values(now, before):
                raise _reused(self.gradient_name(i))
        copies = [g.detach().clone(memory_format=torch.contiguous_format) for g in found]
        self._last_gradients = list(zip(wanted, found, copies, strict=True))
        return replaced([None] * len(done.leaves), wanted, copies)

    def _push(self, inputs: Arrays, tangents: Cotangents, wanted: Needs) -> list[Array | None]:
        """PyTorch gives no tangent, and no error, for an operator that has no rule for one."""
        _, tensors = self._copies(inputs, [False] * len(inputs))
        with forward_ad.dual_level():
            duals = [
                x if t is None else forward_ad.make_dual(x, _seed(t, x).clone())
                for x, t in zip(tensors, tangents, strict=True)
            ]
            with self._calling("forward mode", duals):
                pairs = [forward_ad.unpack_dual(y) for y in self._apply(duals)]
                if drops_tangents(self._forward(inputs, self.needs(self.inputs)).outputs):
                    raise NotDifferentiableError(
                        "a torch.library operator has no forward rule, so PyTorch silently gives "
                        "no tangent for it, and zeros under torch.func.jvp"
                    )
            return [
                to_host((torch.zeros_like(y) if t is None else t).detach().clone())
                if want
                else None
                for (y, t), want in zip(pairs, wanted, strict=True)
            ]


def callable_of(f: Any) -> Any:
    is_function = isinstance(f, type) and issubclass(f, torch.autograd.Function)
    return f.apply if is_function else f


def _like(inputs: Arrays, result: torch.Tensor) -> Array:
    """A result stays on the device if any input came from there."""
    return result if any(isinstance(x, torch.Tensor) for x in inputs) else to_host(result)


def _seed(g: Array, y: torch.Tensor) -> torch.Tensor:
    return to_tensor(g, y.device).to(y.dtype)


def _reused(name: str) -> Failure:
    message = f"{name} is a buffer that a later call overwrites. {_WORDS.to_keep}"
    return Failure("forward", "shared_state", message)
