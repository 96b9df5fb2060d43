"""Timing rivals side by side."""

import platform
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import joblib


def side_by_side(rivals: Mapping[str, Callable[[], object]], repeats: int = 5) -> dict[str, float]:
    """Each rival's median seconds after one warm-up. They take turns, so drift hits all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(repeats + 1):
        for name, rival in rivals.items():
            start = time.perf_counter()
            rival()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def report(title: str, seconds: Mapping[str, float], items: float, unit: str) -> None:
    """Print each rival's rate and its speed relative to the first."""
    baseline = next(iter(seconds.values()))
    print(f"\n{title}")
    for name, taken in seconds.items():
        print(f"  {name:<52}{items / taken:>12,.2f} {unit}/s {baseline / taken:>7.2f}×", flush=True)


def machine() -> str:
    """The processor and how many of its cores this process may use."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.processor()}, {joblib.cpu_count()} cores"
