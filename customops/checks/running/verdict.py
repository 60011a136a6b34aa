"""What the results of some trials add up to."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterator, Sequence

from ..findings import Finding, ranked
from ..report import Report
from ..subjects.subject import Can
from ..trial import Trial


def summarized(name: str, trials: Sequence[Trial], start: float) -> Report:
    """The Report of trials that began when the performance counter stood at `start`."""
    findings = ranked(finding for trial in trials for finding in _findings(trial))
    gaps = [None if _findings(trial) else _not_compared(trial) for trial in trials]
    left_out = list(dict.fromkeys(check for trial in trials for check in trial.left_out))
    notes = _notes(trials, gaps) + _unreached(trials)
    if left_out and (budget := trials[0].options.budget):
        text = f"the budget of {budget:g} s left out or cut short: {', '.join(left_out)}"
        notes.insert(min(sum(map(bool, gaps)), 1), text)
    return Report(
        name,
        "failed" if findings else "inconclusive" if any(gaps) else "passed",
        findings,
        notes,
        trials[0].options.seed,
        list(dict.fromkeys(check for trial in trials for check in _checked(trial))),
        cases=sum(len(trial.points) + trial.guided or bool(trial.glanced[1]) for trial in trials),
        seconds=time.perf_counter() - start,
        left_out=left_out,
    )


def _findings(trial: Trial) -> list[Finding]:
    """A suspicion stands until the check that would settle it has run."""
    found = trial.suspicions[:1] if trial.is_unsettled else trial.findings.values()
    return [dataclasses.replace(f, op=f.op or trial.subject.title) for f in found]


def _checked(trial: Trial) -> Iterator[str]:
    yield from (f"{name} (in part)" if name in trial.left_out else name for name in trial.checked)
    if trial.left_out and trial.glanced[1] and not trial.compared:
        yield "finite differences along a random direction"


def _not_compared(trial: Trial) -> str | None:
    """Why too little was compared for a pass, if so."""
    subject = trial.subject
    differentiable = [point for point in trial.judged if point.is_differentiable]
    wanted = {i for point in differentiable for i in point.wanted if point.inputs[i].size}
    compared = trial.compared
    if trial.left_out:
        wanted, compared = wanted | trial.glanced[0], compared | trial.glanced[1]
    if wanted and wanted <= compared:
        return None
    if not differentiable and not wanted:
        finite = any(point.is_finite for point in trial.judged)
        if finite and trial.checked.keys() & {"JAX", "infer_outputs"}:
            return None
        if trial.left_out:
            return "the time ran out before anything was compared"
        return "the op has no derivative, and nothing else could be compared"
    missing = " and ".join(map(subject.name, sorted(wanted - compared)))
    reason = "finite differences could not judge it"
    if trial.left_out:
        reason = "the time ran out"
    elif Can.BE_DIFFERENCED not in subject.can:
        reason = "only a reference can judge a surrogate gradient"
    elif reasons := [trial.blurred[i] for i in sorted(wanted - compared) if i in trial.blurred]:
        reason = f"{reasons[0]}. A reference would judge it"
    elif Can.RUN_HOOKS in subject.can:
        reason = "neither finite differences nor JAX could judge it"
    return f"the gradient for {missing or 'an empty input'} was not compared: {reason}"


def _unreached(trials: Sequence[Trial]) -> list[str]:
    """The lines that no variant reached."""
    first = trials[0].unreached
    places = sorted(place for place in first if all(place in t.unreached for t in trials))
    return [first[place] for place in places]


def _notes(trials: Sequence[Trial], gaps: Sequence[str | None]) -> list[str]:
    """Each note once, and first what was not compared. One about some variants names them."""
    texts = [
        [*([gap] if gap and (trial.points or trial.left_out) else []), *trial.note_texts()]
        for trial, gap in zip(trials, gaps, strict=True)
    ]
    notes = [
        (note != gap, note if all(note in other for other in texts) else f"{title}: {note}")
        for title, gap, own in zip((t.subject.title for t in trials), gaps, texts, strict=True)
        for note in own
    ]
    return list(dict.fromkeys(note for _, note in sorted(notes, key=lambda pair: pair[0])))
