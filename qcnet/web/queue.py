"""Sharing out questions among the tabs that are open."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable

from qcnet.web.questions import Asked

_PER_TAB = 3
"""The question on screen, and those that the tab is loading behind it."""


class QuestionQueue:
    """The questions to come. No two tabs hold the same one, and a reloaded tab keeps its own.

    The caller holds a lock around every use.

    Args:
        is_open: Whether a question still lacks an answer.
        depth: How many to hold ready: enough to outlast a round.

    Attributes:
        skipped: By key, those not asked again until the page is restarted or asks for them.
        exhausted: The pool had no more to give at the last refill.
        reopenings: How often questions have joined the pool.
        used: A tab has asked for some.
    """

    def __init__(self, is_open: Callable[[Asked], bool], depth: int):
        self._is_open, self.depth = is_open, depth
        self._waiting: deque[Asked] = deque()
        self._held: dict[str, list[Asked]] = defaultdict(list)
        self.skipped: dict[str, Asked] = {}
        self.exhausted = self.used = False
        self.reopenings = 0

    @property
    def low(self) -> bool:
        return len(self._waiting) < self.depth // 2 and not self.exhausted

    def taken(self) -> dict[str, Asked]:
        """By key, those that a refill should leave out."""
        return self.skipped | {each.key: each for held in self._held.values() for each in held}

    def reopen(self) -> None:
        """Note that the pool may have grown."""
        self.exhausted = False
        self.reopenings += 1

    def refill(self, questions: Iterable[Asked], reopenings: int) -> None:
        """Replace all that no tab holds, with questions picked after so many reopenings."""
        self._waiting = deque(questions)
        self.exhausted = len(self._waiting) < self.depth and reopenings == self.reopenings

    def deal(self, tab: str) -> list[Asked]:
        """A tab's questions, less those answered anywhere, and topped up."""
        self.used = True
        own = self._held[tab] = list(filter(self._live, self._held[tab]))
        taken = self.taken()
        while len(own) < _PER_TAB and self._waiting:
            question = self._waiting.popleft()
            if question.key not in taken and self._live(question):
                own.append(question)
        if not own and self.exhausted:  # take one that another tab has not shown yet
            spare = (each for held in self._held.values() for each in reversed(held[1:]))
            if last := next(filter(self._live, spare), None):
                self.put_first(tab, last)
        return list(self._held[tab])

    def elsewhere(self, tab: str) -> list[Asked]:
        """The open questions that other tabs hold."""
        others = (held for name, held in self._held.items() if name != tab)
        return [each for held in others for each in held if self._live(each)]

    def reclaim(self, tab: str) -> None:
        """Give a tab all that were skipped, and all that other tabs hold, as they may be closed."""
        for question in reversed([*self.skipped.values(), *self.elsewhere(tab)]):
            self._release(question)
            self._waiting.appendleft(question)
        self.reopen()  # a refill that is on its way leaves them out

    def held(self, tab: str, key: str) -> Asked | None:
        return next((each for each in self._held[tab] if each.key == key), None)

    def put_first(self, tab: str, question: Asked) -> None:
        """Make a question the tab's next, and no other's."""
        self._release(question)
        self._held[tab].insert(0, question)

    def _release(self, question: Asked) -> None:
        self.skipped.pop(question.key, None)
        for held in self._held.values():
            held[:] = [each for each in held if each.key != question.key]

    def _live(self, question: Asked) -> bool:
        return question.key not in self.skipped and self._is_open(question)
