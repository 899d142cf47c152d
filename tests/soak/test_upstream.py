"""The scripted upstream reports to the soak in lines that a kill cannot cut."""

import socket
import subprocess
import sys
from pathlib import Path


def test_a_line_is_one_write_even_without_buffering():
    command = [sys.executable, "-u", "-c", "from bench.soak.upstream import say; say('flood', 's1.2', 3)"]
    # Unlike a pipe, a datagram socket keeps writes apart.
    reader, writer = socket.socketpair(type=socket.SOCK_DGRAM)
    with reader, writer:
        subprocess.run(command, stdout=writer, cwd=Path(__file__).parents[2], check=True)
        assert reader.recv(100) == b"flood s1.2 3\n"
