"""Failures that a user can put right. Each message names the input, the cause and the remedy."""


class QcnetError(Exception):
    """An expected failure, which the command line prints as one line."""


class SlideError(QcnetError):
    """One slide, or a file that belongs to it, cannot be used. Other slides are unaffected."""


class UnreadableRegionError(SlideError):
    """Part of a slide is damaged. The rest can still be read."""


class NoSlidesError(SlideError):
    """Every slide failed, and each has already been named with its cause."""


class EmptyPoolError(QcnetError):
    """No patch is left to ask about."""


class TooFewLabelsError(QcnetError):
    """The labels given so far cannot train this learner."""


def require(condition: object, message: str) -> None:
    """Refuse a setting or an argument unless `condition` holds."""
    if not condition:
        raise QcnetError(message)
