"""`pytest --customops TARGET`, or the ini option `customops`: one test for each op and variant.

Every pytest run imports this module, so the verifier loads only once a target is named.
"""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .targets import Entry

_NO_TIMEOUT = 1e6
_ENTRIES: pytest.StashKey[list[Entry]] = pytest.StashKey()
_PICKED: pytest.StashKey[list[str]] = pytest.StashKey()
_ROOT = "customops"
"""What stands for a file in the node id of a verification."""


def pytest_addoption(parser: pytest.Parser) -> None:
    what = "a registered name, a module or a .py file"
    group = parser.getgroup("customops")
    group.addoption(
        "--customops",
        action="append",
        default=[],
        metavar="TARGET",
        help=f"verify the ops of {what}; may be repeated",
    )
    group.addoption(
        "--customops-seed", type=int, default=0, metavar="N", help="seed of the inputs (default: 0)"
    )
    group.addoption(
        "--customops-budget", type=float, metavar="SECONDS", help="the time that each op may take"
    )
    group.addoption(
        "--customops-strict",
        action="store_true",
        help="also fail lost accuracy in far tails, and second derivatives at special points",
    )
    group.addoption(
        "--customops-allow",
        action="append",
        default=[],
        metavar="CAUSE",
        help="turn findings of this cause into notes; may be repeated",
    )
    group.addoption(
        "--customops-under",
        action="append",
        default=[],
        metavar="MODE",
        help="also run PyTorch and JAX ops under compile, vmap or autocast; may be repeated",
    )
    parser.addini("customops", f"targets to verify, each {what}", type="args")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "customops: the verification of an op")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Resolve the targets before xdist starts its workers, so that a wrong one is said once."""
    config = session.config
    base = config.inipath.parent if config.inipath else config.rootpath
    named = [_anchored(t, config.invocation_params.dir) for t in config.getoption("customops")]
    named += [_anchored(t, base) for t in config.getini("customops")]
    if named:
        from ..core.errors import CustomOpsError
        from .running.verification import checked_options
        from .targets import resolve

        try:
            checked_options(rtol=None, **_options(config))
            config.stash[_ENTRIES] = resolve(named)
        except CustomOpsError as error:
            raise pytest.UsageError(f"customops: {error}") from None
        _take_node_ids(config)


def _take_node_ids(config: pytest.Config) -> None:
    """pytest would look for a file. A command line of node ids runs those items and no others."""
    picked, others = [], []
    for argument in config.args:
        path, _, name = argument.partition("::")
        place = os.path.abspath(config.invocation_params.dir / path)
        if name and (path == _ROOT or place == str(config.rootpath / _ROOT)):
            picked.append(name)
        else:
            others.append(argument)
    are_ids = config.args_source is pytest.Config.ArgsSource.ARGS and all("::" in a for a in others)
    if picked or are_ids:
        config.args, config.stash[_PICKED] = others, picked


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session) and _ENTRIES in collector.config.stash:
        ops = Ops.from_parent(collector, name=_ROOT, nodeid=_ROOT)
        if collector.config.stash.get(_PICKED, True):
            report.result = [*report.result, ops]
    return report


class Ops(pytest.Collector):
    """The ops of all targets."""

    def collect(self) -> list[Verification]:
        items, picked = list(self._verifications()), self.config.stash.get(_PICKED, None)
        for name in picked or ():
            if not any(name in (item.name, item.entry.name) for item in items):
                known = [item.name for item in items]
                raise self.CollectError(f"not found: {_ROOT}::{name}. The names are {known}.")
        return [item for item in items if not picked or {item.name, item.entry.name} & {*picked}]

    def _verifications(self) -> Iterator[Verification]:
        from .running.verification import variants_of
        from .subjects.failures import Failure

        for entry in self.config.stash[_ENTRIES]:
            try:
                variants: list[Any] = variants_of(entry.cls) or [entry.cls]
            except Failure:
                variants = [entry.cls]  # verifying the class reports what is wrong with it
            for number, variant in enumerate(variants):
                # A number, since a repr may hold an address, and xdist's workers must agree.
                name = f"{entry.name}[{number}]" if len(variants) > 1 else entry.name
                # From a string, pytest splits off the number as it does for the ids in its cache.
                nodeid = f"{_ROOT}::{name}"
                yield Verification.from_parent(
                    self, name=name, nodeid=nodeid, target=variant, entry=entry
                )


class Verification(pytest.Item):
    """The test of one op."""

    def __init__(self, *, target: Any, entry: Entry, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.target, self.entry = target, entry
        self.add_marker("customops")

    def runtest(self) -> None:
        from .running import workers
        from .running.verification import check
        from .subjects.frameworks.wrapping import Wrapped

        options = _options(self.config)
        if issubclass(self.entry.cls, Wrapped):  # a kernel may crash its process or its device
            (report,) = workers.verify_all([self.entry], options, 1, _NO_TIMEOUT)
        else:
            report = check(self.target, **options)
        if not report.passed:
            pytest.fail(str(report), pytrace=False)
        self.add_report_section("call", "customops", str(report))

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.path, None, f"verify {self.name}"


def _options(config: pytest.Config) -> dict[str, Any]:
    names = ("seed", "budget", "strict", "allow", "under")
    return {name: config.getoption(f"customops_{name}") for name in names}


def _anchored(target: str, folder: Path) -> str:
    return str(folder / target) if target.partition("::")[0].endswith(".py") else target
