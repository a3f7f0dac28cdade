"""Results as JUnit XML."""

import re
from xml.etree.ElementTree import Element, SubElement, tostring

from repro.model import Outcome
from repro.reports.comparison import headline, telling_results, transition
from repro.reports.text import describe, printable
from repro.store.runs import Run
from repro.workflows.discovery import skipped_though_required
from repro.workflows.nightly.comparison import Comparison
from repro.workflows.run import Batch

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def _text(text: str) -> str:
    return _NOT_XML.sub("\ufffd", printable(text))


def junit_xml(comparison: Comparison, run: Run) -> str:
    """Only a regression is a failure."""
    results = telling_results(comparison, run)
    differences = {difference.case: difference for difference in comparison.differences}
    suite = Element("testsuite", name=_text(headline(comparison)))
    for case in {**results, **differences}:
        result, difference = results.get(case), differences.get(case)
        seconds = f"{result.seconds if result else 0:.3f}"
        element = SubElement(suite, "testcase", classname="nightly", name=_text(case), time=seconds)
        message = f"{difference.kind}: {transition(difference)}" if difference else ""
        if difference and difference.regression:
            SubElement(element, "failure", message=message).text = _text(describe(result)) if result else ""
        elif result and result.outcome is not Outcome.PASS:
            SubElement(element, "skipped", message=_text(message or result.reason))
    if comparison.regressed and suite.find("*/failure") is None:
        element = SubElement(suite, "testcase", classname="nightly", name="the run")
        SubElement(element, "failure", message="nothing ran")
    return _document(suite)


def batch_xml(batch: Batch) -> str:
    suite, required = (
        Element("testsuite", name="repro run"),
        skipped_though_required(batch.results, batch.required),
    )
    for result in batch.results + batch.checks:
        name, seconds = _text(result.case), f"{result.seconds:.3f}"
        element = SubElement(suite, "testcase", classname="run", name=name, time=seconds)
        message = _text(f"{result.outcome}: {result.reason}")
        if result.outcome.failed or result in required:
            SubElement(element, "failure", message=message).text = _text(describe(result))
        elif result.outcome is Outcome.SKIP:
            SubElement(element, "skipped", message=message)
    return _document(suite)


def _document(suite: Element) -> str:
    suite.set("tests", str(len(suite)))
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(suite, encoding="unicode")}\n'
