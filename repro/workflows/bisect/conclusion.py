"""A whole bisection: the search, then all that a person needs in order to act on its answer."""

from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from repro.environments.errors import Unavailable
from repro.model.case import Case
from repro.workflows.bisect.bisection import Answer, Bisection, Patience
from repro.workflows.bisect.blame import Blame, Differences, differences, find_blame
from repro.workflows.bisect.prober import Prober
from repro.workflows.bisect.releases import Releases
from repro.workflows.bisect.upstream import changes_link


@dataclass
class Conclusion:
    answer: Answer
    limits: Case
    folder: Path
    given_arguments: int = 0
    """How many of the case's last arguments are the user's; the others come from its header."""
    fixed: bool = False
    """The good side is the newer one."""
    differences: Differences = field(default_factory=dict)
    """Other than the subject's."""
    blame: Blame | None = None
    link: str | None = None

    @property
    def found(self) -> bool:
        return self.answer.sides is not None and self.answer.confident and not self.answer.gap


def bisect(prober: Prober, patience: Patience) -> Conclusion:
    axis, bisection = prober.axis, Bisection(prober, patience)
    answer = bisection.run()
    conclusion = Conclusion(answer, prober.limits, prober.journal.folder)
    if answer.sides is None:
        return conclusion
    good, bad = map(axis.versions, answer.sides)
    conclusion.differences = differences(good, bad)
    conclusion.differences.pop(axis.subject, None)
    if isinstance(axis, Releases):
        axis.expect(answer.sides)
        conclusion.fixed = Version(good[axis.subject]) > Version(bad[axis.subject])
        conclusion.blame = find_blame(bisection, axis, *answer.sides)
        name = conclusion.blame.package or axis.subject
        if name in good and name in bad:
            try:
                sites = [axis.site(side) for side in answer.sides]
            except Unavailable:
                return conclusion
            conclusion.link = changes_link(name, list(zip((good[name], bad[name]), sites, strict=True)))
    return conclusion
