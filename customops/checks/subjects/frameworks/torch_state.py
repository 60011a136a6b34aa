"""What a PyTorch function depends on beside its arguments: modules and random generators."""

# mypy: allow-untyped-calls

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .nests import map_leaves
from .torch_tensors import have_same_values, is_plain


class Modules:
    """The parameters and buffers of some modules, for which others can stand in during a call."""

    def __init__(self, candidates: Iterable[tuple[str, Any]]) -> None:
        self.modules: list[torch.nn.Module] = []
        self.tensors: list[torch.Tensor] = []
        self.names: list[str] = []
        self._slots: list[tuple[dict[str, Any], str, int]] = []
        places: dict[int, int] = {}  # tied weights are one tensor in several slots
        for prefix, root in candidates:
            found = root.named_modules(prefix=prefix) if isinstance(root, torch.nn.Module) else ()
            for path, module in found:
                self.modules.append(module)
                for table in (module._parameters, module._buffers):
                    for key, tensor in ((k, t) for k, t in table.items() if is_plain(t)):
                        if places.setdefault(id(tensor), len(places)) == len(self.tensors):
                            self.tensors.append(tensor)
                            self.names.append(f"{path}.{key}".lstrip("."))
                        self._slots.append((table, key, places[id(tensor)]))

    @contextlib.contextmanager
    def holding(self, tensors: Sequence[torch.Tensor]) -> Iterator[None]:
        try:
            for table, key, index in self._slots:
                table[key] = tensors[index]
            yield
        finally:
            for table, key, index in self._slots:
                table[key] = self.tensors[index]

    @contextlib.contextmanager
    def isolated(self) -> Iterator[None]:
        """Attributes that the modules assign to themselves, such as caches, are put back."""
        tables = [t for module in self.modules for t in (vars(module), module._buffers)]
        tables = [table for table in tables if isinstance(table, dict)]  # TorchScript's are fixed
        saved = [dict(table) for table in tables]
        try:
            yield
        finally:
            for table, before in zip(tables, saved, strict=True):
                table.clear()
                table.update(before)


class Generators:
    """The default generators of some devices, and those that a function can reach."""

    def __init__(self, devices: Iterable[torch.device], reached: Iterable[Any], seed: int) -> None:
        indices = {device.index for device in devices if device.type == "cuda"}
        self._all = [torch.default_generator, *(torch.cuda.default_generators[k] for k in indices)]
        self._states = [
            [torch.Generator(g.device).manual_seed(seed + k).get_state() for g in self._all]
            for k in range(2)
        ]
        own = [x for x in reached if isinstance(x, torch.Generator)]
        self._all += own
        self._states[0] += [generator.get_state() for generator in own]

    def reseed(self, backward: bool) -> None:
        for generator, state in zip(self._all, self._states[backward], strict=False):
            generator.set_state(state)

    @property
    def have_drawn(self) -> bool:
        pairs = zip(self._all, self._states[0], strict=True)
        return not all(generator.get_state().equal(state) for generator, state in pairs)

    @contextlib.contextmanager
    def isolated(self) -> Iterator[None]:
        states = [generator.get_state() for generator in self._all]
        try:
            yield
        finally:
            for generator, state in zip(self._all, states, strict=True):
                if generator.device.type != "cuda" or not has_lost_cuda():
                    generator.set_state(state)


@contextlib.contextmanager
def restoring(reached: Iterable[Any]) -> Iterator[None]:
    """Tensors that a function closes over, such as running statistics, get their values back."""
    tensors = [x.data for x in reached if is_plain(x) and not (x.is_meta or x.is_inference())]
    saved = [x.clone() for x in tensors]
    try:
        yield
    finally:
        for x, before in () if has_lost_cuda() else zip(tensors, saved, strict=True):
            if x.shape == before.shape and not have_same_values(x, before):
                x.copy_(before)


class Substituting(TorchFunctionMode):
    """PyTorch's functions get other tensors in place of some, which a reference closes over."""

    def __init__(self, others: dict[int, torch.Tensor]) -> None:
        super().__init__()
        self._others = others

    def __torch_function__(self, f: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = map_leaves(lambda _, x: self._others.get(id(x), x), (args, kwargs or {}))
        return f(*args, **kwargs)


class WatchingWrites(TorchFunctionMode):
    """Finds the tensors that are written to openly: by PyTorch's own in-place functions, outside
    any autograd.Function, or by an operator whose schema says so."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._tensors = tensors
        self.written: set[int] = set()

    def __torch_function__(self, f: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        schemas = getattr(f, "_schemas", None) or {"": getattr(f, "_schema", None)}
        is_open = torch.is_grad_enabled() and all(
            schema is None or schema.is_mutable for schema in schemas.values()
        )
        before = [x.detach().clone() for x in self._tensors] if is_open else []
        result = f(*args, **kwargs or {})
        self.written |= {
            i for i, old in enumerate(before) if not have_same_values(self._tensors[i], old)
        }
        return result


def has_lost_cuda() -> bool:
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False
