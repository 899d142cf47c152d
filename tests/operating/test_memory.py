import platform

import psutil
import pytest

from tests.support.api import CHAT, ask
from tests.support.process import eventually, running
from tests.support.upstream import Reply, exact_stream

MIB = 2**20


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It is glibc that keeps freed blocks.")
def test_the_memory_of_large_requests_goes_back_to_the_system(upstream):
    upstream.answer(Reply(exact_stream("Hi")))
    with running("proxy", upstream.url) as proxy:
        process = psutil.Process(proxy.process.pid)

        def send(size):
            assert proxy.http.post(CHAT, json=ask("x" * size, stream=True)).status_code == 200

        send(1)
        before = process.memory_info().rss
        for size in (14 * MIB, 6 * MIB, 6 * MIB, 1):
            send(size)
        eventually(lambda: process.memory_info().rss < before + 5 * MIB, patience=5)
