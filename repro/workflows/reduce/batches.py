"""Chooses the edits to try together, by probabilistic delta debugging.

Each risk has a chance of being harmless. A batch grows while its expected gain does, and a batch that
loses the failure lowers the chances of its risks by Bayes' rule.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set

import libcst as cst

from repro.workflows.reduce.edit import Edit
from repro.workflows.reduce.program import Program

LONG_SHOT, LIKELY = 0.05, 0.8
LOWEST, HIGHEST = 0.001, 0.995
Risks = frozenset[Hashable]


def risks_of(batch: Iterable[Edit]) -> dict[Hashable, float]:
    return {risk: guess for edit in batch for risk, guess in edit.risks.items()}


def changes_of(batch: Iterable[Edit]) -> dict[cst.CSTNode, tuple[cst.CSTNode, ...]]:
    return {node: new for edit in batch for node, new in edit.changes.items()}


class Batcher:
    def __init__(self) -> None:
        self._chances: dict[Hashable, float] = {}
        self._losses: Counter[Risks] = Counter()
        self._refuted: list[Risks] = []
        self._edits: list[Edit] = []
        self._caution = 2.0
        """A power on the first guesses. It falls while batches succeed, so that they keep growing."""

    def start(self, program: Program, edits: Sequence[Edit]) -> None:
        """A new version, on which everything may be tried again."""
        self._program, self._edits, self._refuted = program, list(edits), []
        self._caution = max(0.01, self._caution / 2)

    def refresh(self, edits: Sequence[Edit]) -> None:
        """New edits for the same version."""
        self._edits = [edit for edit in edits if not self._is_refuted(edit.risks.keys())]

    def _is_refuted(self, risks: Set[Hashable]) -> bool:
        return any(refuted <= risks for refuted in self._refuted)

    def _belief(self, risk: Hashable, guess: float) -> float:
        return self._chances.get(risk, guess**self._caution if guess >= LIKELY else guess)

    def chance(self, risks: Mapping[Hashable, float]) -> float:
        return math.prod(self._belief(risk, guess) for risk, guess in risks.items())

    def choose(self, running: Sequence[Sequence[Edit]]) -> list[Edit]:
        """Empty when nothing is left that the running batches do not already test."""
        busy = set(risks_of(edit for batch in running for edit in batch))
        chances = {edit: self.chance(edit.risks) for edit in self._edits if busy.isdisjoint(edit.risks)}
        for late in (False, True):
            likely = [edit for edit, chance in chances.items() if edit.late == late and chance >= LONG_SHOT]
            if likely:
                likely.sort(key=lambda edit: -edit.gain * chances[edit] / (1.03 - chances[edit]))
                return self._grow(likely)
        if not chances:
            return []
        return [min(chances, key=lambda e: (self._losses[frozenset(e.risks)], -e.gain * chances[e]))]

    def _grow(self, edits: Sequence[Edit]) -> list[Edit]:
        batch = [edits[0]]
        changes, risks, gain = changes_of(batch), risks_of(batch), edits[0].gain
        for edit in edits[1:]:
            added = self.chance({risk: guess for risk, guess in edit.risks.items() if risk not in risks})
            if (gain + edit.gain) * added <= gain or self._clashes(edit, changes):
                continue
            total = self._program.gain({**changes, **edit.changes})
            union = risks.keys() | edit.risks.keys()
            if total * added > gain and not self._is_refuted(union):
                batch.append(edit)
                changes, risks, gain = changes_of(batch), risks_of(batch), total
        return batch

    def _clashes(self, edit: Edit, changes: dict[cst.CSTNode, tuple[cst.CSTNode, ...]]) -> bool:
        """Removals may overlap; anything else would undo or strand the other change."""
        holds = self._program.holds
        return any(
            (new or other_new) and (holds(node, other) or holds(other, node))
            for node, new in edit.changes.items()
            for other, other_new in changes.items()
        )

    def lost(self, batch: Sequence[Edit], *, current: bool) -> None:
        """The failure went away. `current` is false if the batch was made for an earlier version."""
        risks = risks_of(batch)
        together = self.chance(risks)
        for risk, guess in risks.items():
            self._chances[risk] = max(LOWEST, (self._belief(risk, guess) - together) / (1 - together))
        self._losses[frozenset(risks)] += 1
        self._caution = min(1, self._caution * 2)
        if current:
            self._refuted.append(frozenset(risks))
            self.refresh(self._edits)

    def kept(self, batch: Sequence[Edit]) -> None:
        """The failure survived, but another batch won the race: these edits should go into the next one."""
        self._chances.update(dict.fromkeys(risks_of(batch), HIGHEST))
