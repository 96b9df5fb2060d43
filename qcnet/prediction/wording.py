"""Numbers and lists as the report and its messages put them."""

from collections.abc import Iterable


def percent(share: float) -> str:
    """Rounded, but never so that some reads as none or as all."""
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def counted(count: float, noun: str = "", plural: str = "") -> str:
    """Such as '1 slide' or '1,200 slides'."""
    noun = noun if round(count) == 1 or not noun else plural or f"{noun}s"
    return f"{count:,.0f} {noun}".strip()


def roughly(count: float) -> str:
    """An estimated count, with no more digits than it can bear."""
    rounded = float(f"{count:.3g}")
    return f"{rounded / 1e6:,g}M" if rounded >= 1e6 else counted(rounded)


def area(mm2: float) -> str:
    return "<0.01" if 0 < mm2 < 0.005 else f"{mm2:,.{2 if mm2 < 100 else 0}f}"


def listed(names: Iterable[str]) -> str:
    """Such as 'a, b and c'."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
