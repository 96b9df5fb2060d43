import subprocess
import sys
import threading
import time
from itertools import accumulate

import psutil
import pytest

from benchmarks.served import wait_for
from qcnet.core.background import in_background, shared_cores
from qcnet.core.parallel import parallel_map, torch_threads_divided


def nap(seconds):
    start = time.time()
    time.sleep(seconds)
    return start, time.time()


@pytest.mark.parametrize("threads", [True, False])
def test_a_job_behind_fills_idle_cores_and_takes_no_more(threads):
    behind_spans = []
    list(parallel_map(nap, [0, 0], "", 2, threads))  # starts any processes
    with in_background(2) as behind:
        behind(lambda: behind_spans.extend(parallel_map(nap, [0.1] * 5, "", 2, threads)))
        own = list(parallel_map(nap, [0.8, 0.1, 0.1], "", 2, threads=True))
    events = sorted(event for a, b in own + behind_spans for event in ((a, 1), (b, -1)))
    assert max(accumulate(step for _, step in events)) == 2
    assert len(behind_spans) == 5
    assert min(start for start, _ in behind_spans) < max(stop for _, stop in own)


def test_a_block_within_another_shares_its_cores_and_leaves_them_open():
    with in_background(2):
        cores = shared_cores.get()
        with in_background(2):
            assert shared_cores.get() is cores
        assert list(parallel_map(abs, [-1, -2], "", 2, threads=True)) == [1, 2]


def test_the_error_of_a_job_behind_reaches_the_caller_and_spares_its_processes():
    with pytest.raises(ValueError, match="non-negative"), in_background(2) as behind:
        behind(lambda: list(parallel_map(nap, [0.2, -1], "", 2)))
        own = list(parallel_map(nap, [0.3] * 4, "", 2))
    assert len(own) == 4


def test_torch_is_not_used_while_another_thread_is_importing_it(tmp_path, monkeypatch):
    slow = "import time\ntime.sleep(0.3)\ncounts = [4]\n"
    (tmp_path / "torch.py").write_text(
        f"{slow}get_num_threads, set_num_threads = counts.pop, counts.append"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "torch", None)  # so that any real one is put back
    del sys.modules["torch"]
    (importing := threading.Thread(target=__import__, args=["torch"])).start()
    while "torch" not in sys.modules:
        time.sleep(0.001)
    with torch_threads_divided(2):
        assert sys.modules["torch"].counts == [2]
    importing.join()


def test_an_interrupted_caller_does_not_wait_for_the_rest_of_the_job():
    done = []
    with pytest.raises(KeyboardInterrupt), in_background(2) as behind:
        behind(lambda: list(parallel_map(lambda s: done.append(nap(s)), [0.05] * 400, "", 2, True)))
        while not done:
            time.sleep(0.01)
        raise KeyboardInterrupt
    assert len(done) < 200


def test_workers_end_when_their_command_is_killed(tmp_path):
    script = f"""
import os, pathlib, time
from qcnet.core.parallel import parallel_map
def work(_):
    pathlib.Path({str(tmp_path)!r}, str(os.getpid())).touch()
    time.sleep(60)
list(parallel_map(work, range(4), "", 2))
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as command:
        wait_for(lambda: len(list(tmp_path.iterdir())) == 2)
        command.kill()

    def ended(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert wait_for(lambda: all(ended(int(path.name)) for path in tmp_path.iterdir()), 30)
