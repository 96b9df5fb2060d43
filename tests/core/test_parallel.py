import time
from itertools import accumulate

import pytest

from qcnet.core.parallel import overlapping, parallel_map


def nap(seconds):
    start = time.time()
    time.sleep(seconds)
    return start, time.time()


@pytest.mark.parametrize("threads", [True, False])
def test_a_job_behind_fills_idle_cores_and_takes_no_more(threads):
    behind_spans = []
    list(parallel_map(nap, [0, 0], "", 2, threads))  # starts any processes
    with overlapping(2) as behind:
        behind(lambda: behind_spans.extend(parallel_map(nap, [0.1] * 5, "", 2, threads)))
        own = list(parallel_map(nap, [0.8, 0.1, 0.1], "", 2, threads=True))
    events = sorted(event for a, b in own + behind_spans for event in ((a, 1), (b, -1)))
    assert max(accumulate(step for _, step in events)) == 2
    assert len(behind_spans) == 5
    assert min(start for start, _ in behind_spans) < max(stop for _, stop in own)


def test_the_error_of_a_job_behind_reaches_the_caller():
    with pytest.raises(ZeroDivisionError), overlapping(2) as behind:
        behind(lambda: 1 / 0)


def test_an_interrupted_caller_does_not_wait_for_the_rest_of_the_job():
    done = []
    with pytest.raises(KeyboardInterrupt), overlapping(2) as behind:
        behind(lambda: list(parallel_map(lambda s: done.append(nap(s)), [0.05] * 400, "", 2, True)))
        while not done:
            time.sleep(0.01)
        raise KeyboardInterrupt
    assert len(done) < 200
