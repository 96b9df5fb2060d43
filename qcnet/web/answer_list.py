"""The answers that stand, for browsing and correcting."""

from collections import Counter

from qcnet.core.errors import QcnetError
from qcnet.study.labels import PATCH, Answer
from qcnet.study.standing import history, standing_answers
from qcnet.web.questions import AskedProbe, Json, asked_again, probe_history, route
from qcnet.web.session import Session

PAGE_ANSWERS = 48


def page(session: Session, only: str, start: int) -> Json:
    """Some of them, newest first.

    Args:
        only: The code of a patch's label, a kind of question, or "all".
    """
    answered, study = session.labelling.answered, session.labelling.loop.study
    probes = {_key(session, each): each for each in probe_history(study) if not each.undone}
    standing = [*standing_answers(study, study.labels).values(), *probes.values()]
    standing.sort(key=lambda each: -each.action)
    sizes = Counter(each.action for each in standing)
    label = {str(code): (PATCH, name) for code, name in enumerate(study.answers)}.get(only)
    found = [a for a in standing if only in ("all", a.said.kind) or label == (a.said.kind, a.label)]
    cards = [card(session, a, sizes[a.action]) for a in found[start : start + PAGE_ANSWERS]]
    return {"total": len(found), "step": PAGE_ANSWERS, "answered": answered, "answers": cards}


def find(session: Session, key: str) -> Answer:
    """The latest answer to the question with this key, even if it has been undone."""
    study = session.labelling.loop.study
    for answer in sorted(
        history(study) + probe_history(study), key=lambda a: (a.undone, -a.action)
    ):
        if answer.counts and _key(session, answer) == key:
            return answer
    raise QcnetError("That question has no answer to change.")


def card(session: Session, answer: Answer, together: int = 1) -> Json:
    """An answer with a picture of the outlines it chose, or else of all that it was about."""
    study = session.labelling.loop.study
    question, label = asked_again(session.labelling.loop, answer)
    if isinstance(question, AskedProbe):
        drawn = question.drawn
    else:
        names = [answer.label] if answer.label in study.task.candidates else answer.offered
        drawn = {"candidate": [study.classes.index(name) for name in names]}
        label = study.answers.index(answer.label)
    picture = route("outlined", question.display()[0], **drawn)
    return {
        "kind": question.kind,
        "key": question.key,
        "id": question.slide.id,
        "box": question.box,
        "pictureRoute": f"slides/{session.numbers[question.slide.id]}/{picture}",
        "label": label,
        "action": answer.action,
        "together": together,
        "who": answer.who,
        "time": answer.time,
    }


def _key(session: Session, answer: Answer) -> str:
    if answer.said.kind == PATCH:  # there may be very many, so no question is made for each
        return "/".join(map(str, answer.patch))
    return asked_again(session.labelling.loop, answer)[0].key
