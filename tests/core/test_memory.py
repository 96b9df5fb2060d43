import platform
import resource

import psutil
import pytest

from qcnet.core.memory import keeping_freed_memory

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")


def test_large_blocks_are_reused_within_the_block_and_given_back_after():
    size, process = 256 << 20, psutil.Process()
    with keeping_freed_memory():
        bytearray(size)
        held, before = process.memory_info().rss, resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        bytearray(size)
        assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < size // 4096 // 100
    assert process.memory_info().rss < held - size // 2
