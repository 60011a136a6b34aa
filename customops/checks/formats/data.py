"""JSON and JUnit XML."""

from __future__ import annotations

import json
from collections.abc import Sequence
from xml.etree import ElementTree

from ..diagnosis.markup import printable
from ..report import Report


def as_json(reports: Sequence[Report]) -> str:
    data = {"passed": all(reports), "reports": [report.to_dict() for report in reports]}
    return json.dumps(data, indent=1, allow_nan=False) + "\n"


def as_junit(reports: Sequence[Report]) -> str:
    """One test case for each op. An inconclusive one is a failure, as it is for the exit code."""
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        suites,
        "testsuite",
        name="customops",
        tests=str(len(reports)),
        failures=str(sum(not report.passed for report in reports)),
        errors="0",
        skipped="0",
        time=f"{sum(report.seconds for report in reports):.3f}",
    )
    for report in reports:
        case = ElementTree.SubElement(
            suite,
            "testcase",
            classname="customops",
            name=printable(report.name),
            time=f"{report.seconds:.3f}",
        )
        if report.passed:
            details = ElementTree.SubElement(case, "system-out")
        else:
            kind = report.findings[0].cause if report.findings else report.status
            details = ElementTree.SubElement(
                case, "failure", type=kind, message=printable(report.summary)
            )
        details.text = printable(str(report))
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, "unicode")}\n'
