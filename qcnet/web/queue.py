"""Dealing questions to the tabs that are open."""

from collections import deque
from collections.abc import Callable, Iterable

from qcnet.active.loop import Question
from qcnet.core.records import PatchId

DEPTH = 200
"""Questions held ready: enough to outlast a slow learner's round."""

HAND = 3
"""Questions that a tab holds: the one on screen, and those it is loading behind it."""


class Queue:
    """The questions to come. Two tabs get different ones, and a reloaded tab keeps its own.

    The caller holds a lock around every use.

    Args:
        is_open: Whether a patch still lacks an answer.

    Attributes:
        skipped: Patches that are not asked again until the page is restarted or asks for them.
        exhausted: The pool had no more to give at the last refill.
        reopenings: How often patches have joined the pool.
    """

    def __init__(self, is_open: Callable[[PatchId], bool]):
        self._is_open = is_open
        self._waiting: deque[Question] = deque()
        self._hands: dict[str, list[Question]] = {}
        self.skipped: set[PatchId] = set()
        self.exhausted = False
        self.reopenings = 0

    @property
    def low(self) -> bool:
        return len(self._waiting) < DEPTH // 2 and not self.exhausted

    def taken(self) -> set[PatchId]:
        """The patches that a refill should leave out."""
        return self.skipped | {each.patch for hand in self._hands.values() for each in hand}

    def reopen(self) -> None:
        """Note that the pool may have grown."""
        self.exhausted = False
        self.reopenings += 1

    def refill(self, questions: Iterable[Question], reopenings: int) -> None:
        """Replace all that has not been dealt, with questions picked after so many reopenings."""
        self._waiting = deque(questions)
        self.exhausted = len(self._waiting) < DEPTH and reopenings == self.reopenings

    def deal(self, tab: str) -> list[Question]:
        """A tab's hand, less what has been answered anywhere, and topped up."""
        hand = self._hands[tab] = [each for each in self._hands.get(tab, []) if self._live(each)]
        taken = self.taken()
        while len(hand) < HAND and self._waiting:
            question = self._waiting.popleft()
            if question.patch not in taken and self._live(question):
                hand.append(question)
        if not hand and self.exhausted:  # the last few may be held by a tab that was closed
            held = (each for other in self._hands.values() for each in reversed(other))
            if last := next(filter(self._live, held), None):
                hand.append(last)
        return list(hand)

    def held(self, tab: str, patch: PatchId) -> Question | None:
        """The question in a tab's hand about this patch."""
        return next((each for each in self._hands.get(tab, []) if each.patch == patch), None)

    def put_back(self, tab: str, question: Question) -> None:
        """Make a question the tab's next again."""
        self.skipped.discard(question.patch)
        others = [each for each in self._hands.get(tab, []) if each.patch != question.patch]
        self._hands[tab] = [question, *others]

    def _live(self, question: Question) -> bool:
        return question.patch not in self.skipped and self._is_open(question.patch)
