"""What a program's output says of a failure that its exit status has shown."""

import re
from collections.abc import Collection
from typing import NamedTuple

from repro.model import Frame

MOST_TESTS = 3
_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_PROGRESS_BAR = re.compile(r"\d+%\|.*\||\[\d\d:\d\d.*(/s|s/\w+).*\]|[█━]{3}|\[[=#>. -]{10,}\]")
_TRACEBACK = re.compile(
    r"(Exception ignored.*\n)?(?:\[\w+\]: ?)?Traceback \(most recent call last\):\n"
    r"(?:(?:\[\w+\]: ?)?  .*\n)+(?:\[\w+\]: ?)?([\w.]+)(?:: (.*))?"
)
_FRAME = re.compile(r'^ +File "(.*)", line (\d+)(?:, in (.*))?(?:\n {3,}(?!File ")(\S.*))?', re.MULTILINE)
_FAILED_TEST = re.compile(
    r"^(?:FAILED|ERROR) ([^\s:]+\.py(?:::[^\s\[]+(?:\[.*?\])?)?)(?: - |$)"
    r"|^(?:FAIL|ERROR): (\w+) \(([\w.]+)\)",
    re.MULTILINE,
)
_DEVICE_ASSERT = re.compile(
    r":\d+: (.{1,4000}?): block: \[[\d,]+\], thread: \[[\d,]+\] Assertion `(.*)` failed"
)


class DeviceAssert(NamedTuple):
    function: str = ""
    condition: str = ""


def device_assert(text: str) -> DeviceAssert:
    """The first that CUDA's driver has printed."""
    line = next((line for line in text.splitlines() if "] Assertion `" in line), "")
    found = _DEVICE_ASSERT.search(line[:8000])
    return DeviceAssert(found[1].partition(" [with ")[0], found[2][:300]) if found else DeviceAssert()


def lines_of(text: str) -> list[str]:
    """As a terminal would be left showing them: a progress bar redraws its line after a carriage return."""
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in _COLOUR.sub("", text).split("\n"))
    return "\n".join(lines).strip("\n").splitlines()


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:300]


def last_line(text: str) -> str:
    """Passing over progress bars, and rules such as `=====`."""
    telling = (
        line for line in reversed(lines_of(text)) if re.search(r"\w", line) and not _PROGRESS_BAR.search(line)
    )
    return first_line(next(telling, ""))


def _tracebacks(text: str) -> list[re.Match[str]]:
    """Without those of exceptions that Python says it has ignored."""
    return [each for each in _TRACEBACK.finditer("\n".join(lines_of(text)) + "\n") if not each[1]]


def last_exception(text: str) -> tuple[str, str]:
    """Its type, and the line that tells it. Without a traceback, that is the last line."""
    found = _tracebacks(text)
    said = first_line(": ".join(filter(None, found[-1].group(2, 3)))) if found else last_line(text)
    name = said.partition(": ")[0]
    return name if found or name.endswith(("Error", "Exception")) else "", said


def last_traceback(text: str) -> list[Frame]:
    """Innermost first."""
    found = _tracebacks(text)
    frames = _FRAME.findall(re.sub(r"(?m)^\[\w+\]: ?", "", found[-1][0])) if found else []
    return [Frame("python", name, file, int(line), code) for file, line, name, code in reversed(frames)]


def last_failed_test(text: str) -> list[Frame]:
    """Its frames, as pytest or unittest has printed them."""
    *_, report = re.split(r"(?m)^_{3,} .* _{3,}$", "\n".join(lines_of(text)))
    frames, statement = list[Frame](), ""
    for line in report.partition("\n---")[0].splitlines():
        statement = line[1:].strip() if line.startswith("> ") else statement
        if statement and (place := re.match(r"(\S+\.py):(\d+): ", line)):
            frames.insert(0, Frame("python", "", place[1], int(place[2]), statement))
            statement = ""
    return frames or last_traceback(text)


def failed_tests(text: str) -> str:
    """Those that pytest or unittest has summed up."""
    names = {
        node or f"{place.removeprefix('__main__.').removesuffix(f'.{test}')}.{test}"
        for node, test, place in _FAILED_TEST.findall(_COLOUR.sub("", text))
    }
    return tests_in_words(names)


def tests_in_words(names: Collection[str]) -> str:
    more = f" and {len(names) - MOST_TESTS} more" * (len(names) > MOST_TESTS)
    return f"{', '.join(sorted(names)[:MOST_TESTS])}{more} failed" if names else ""
