"""Every format shows the findings, and keeps what a user wrote as text."""

import io
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

from customops.checks.formats import data, html, terminal
from customops.checks.report import Comparison, Finding, Report

HOSTILE = '<script>&"[bold red]x[/]]]>\x1b[2J\x00'
SHOWN = '<script>&"[bold red]x[/]]]>\\x1b[2J\\x00'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, text):
        self.text += text


def failed(shape=(2, 3)):
    expected = np.ones(shape)
    got = expected.copy()
    got.flat[-1] = 5
    comparison = Comparison(HOSTILE, "JAX", got, expected, expected / 100)
    inputs = (np.array([np.nan, 1j]), np.zeros(2))
    finding = Finding("scale", HOSTILE, inputs, comparison, comparison, HOSTILE, HOSTILE)
    return Report(HOSTILE, "failed", [finding], [HOSTILE])


REPORTS = [Report("fine", "passed"), failed(), Report("unknown", "inconclusive")]


def test_json():
    loaded = json.loads(data.as_json(REPORTS))
    assert loaded["passed"] is False
    assert [r["status"] for r in loaded["reports"]] == ["passed", "failed", "inconclusive"]
    (finding,) = loaded["reports"][1]["findings"]
    assert (finding["cause"], finding["message"]) == ("scale", HOSTILE)
    assert "at [1, 2]: got 5, expected 1" in finding["worst"]


def test_junit():
    suite = ElementTree.fromstring(data.as_junit(REPORTS).encode())[0]
    assert (suite.get("tests"), suite.get("failures")) == ("3", "2")
    assert [case[0].tag for case in suite] == ["system-out", "failure", "failure"]
    assert suite[1].get("name") == SHOWN


@pytest.mark.parametrize(
    "text", [html.page(REPORTS), REPORTS[1]._repr_html_()], ids=["page", "cell"]
)
def test_html_is_self_contained_text(text):
    page = Page(text)
    assert SHOWN in page.text
    assert not {"script", "link", "img"} & {tag for tag, _ in page.tags}


@pytest.mark.parametrize("shape", [(), (2, 3), (2, 3, 4), (100_001,)])
def test_picture_marks_the_wrong_element(shape):
    page = Page(failed(shape)._repr_html_())
    fills = [attributes["fill"] for tag, attributes in page.tags if tag == "rect"]
    assert fills.count("#c62828") == 1
    assert fills[-1] == "#c62828"
    assert len(fills) <= 3000


@pytest.mark.parametrize(("tty", "no_color"), [(False, ""), (True, "1"), (True, "")])
def test_terminal(tty, no_color, monkeypatch):
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setenv("TERM", "xterm")
    stream = io.StringIO()
    stream.isatty = lambda: tty
    terminal.show(REPORTS, [report.name for report in REPORTS], stream, verbose=False)
    text = stream.getvalue()
    assert ("\x1b" in text) == (tty and not no_color)
    assert SHOWN in text
    assert "1 passed, 1 failed, 1 inconclusive" in text
