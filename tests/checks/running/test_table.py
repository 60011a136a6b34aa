"""The table of checks runs over any subject, as far as the subject is able."""

import numpy as np
import pytest

from customops.checks.inputs.cases import Case
from customops.checks.running import runner, verdict
from customops.checks.subjects.subject import Call, Can, Subject
from customops.checks.trial import Options, Trial


class Sine(Subject):
    """No op: a value and a pullback."""

    title = "sine"

    def __init__(self, pull, can=Can.BE_DIFFERENCED):
        self.pull, self.can = pull, can

    def name(self, index):
        return "x"

    def value(self, inputs):
        return (np.sin(inputs[0]),)

    def run(self, inputs, needs):
        return Call(self.value(inputs), lambda gs: [self.pull(gs[0], inputs[0])])


def checked(subject):
    case = Case((np.linspace(-1, 1, 6).reshape(2, 3),), "a grid")
    trial = Trial(subject, Options(), case)
    runner.run({trial: [case]})
    return verdict.summarized("sine", [trial], 0.0)


@pytest.mark.parametrize(("can", "more"), [(Can(0), []), (Can.TAKE_VIEWS, ["memory layouts"])])
def test_abilities_decide_which_checks_run(can, more):
    report = checked(Sine(lambda g, x: g * np.cos(x), Can.BE_DIFFERENCED | can))
    assert report.passed
    assert report.checked == ["purity", "linearity", *more, "finite differences"]


def test_causes_are_named_as_for_an_op():
    (finding,) = checked(Sine(lambda g, x: -g * np.cos(x))).findings
    assert (finding.cause, finding.op) == ("sign", "sine")


def test_a_refuted_premise_stops_the_checks_that_assume_it(rng):
    report = checked(Sine(lambda g, x: rng.normal(size=x.shape)))
    assert [finding.cause for finding in report.findings] == ["nondeterministic"]
    assert report.checked == ["purity"]
