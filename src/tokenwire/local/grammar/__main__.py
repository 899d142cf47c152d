"""A grammar process: `python -m tokenwire.local.grammar CPU_SECONDS MEMORY_BYTES`.

Each grammar is built in a fork, which the kernel kills when it passes either limit. The end of standard input
kills the fork too, and ends this process.
"""

import os
import resource
import select
import signal
import sys
from contextlib import suppress

from msgspec import json
from msgspec.structs import replace

from tokenwire.core.errors import ApiError
from tokenwire.local.grammar.build import build_grammar
from tokenwire.local.grammar.messages import Built, OverBudget, Refused
from tokenwire.local.grammar.native import STACK_BYTES, compiling_thread
from tokenwire.local.grammar.turn import GrammarSpec, schema_error

_INTERPRETER_BYTES = 32 * 2**20
# Enough to follow the longest chain of references that a schema may have.
_RECURSION_LIMIT = 50_000


def _peak_memory() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def _limit_resources(cpu_seconds: float, memory: int) -> None:
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # macOS has no such limit, and a host may have set a lower one.
        resource.setrlimit(resource.RLIMIT_DATA, (STACK_BYTES + _INTERPRETER_BYTES + memory,) * 2)


def _build(line: bytes) -> Built | Refused:
    before, spec = _peak_memory(), json.decode(line, type=GrammarSpec)
    try:
        grammar = build_grammar(spec)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        malformed = schema_error(spec.param, f"a keyword has the wrong kind of value ({str(error)[:200]})")
        return Refused(malformed.message, malformed.param)
    except ApiError as error:
        return Refused(error.message, error.param)
    return Built(replace(grammar, memory=_peak_memory() - before))


def _build_in_fork(line: bytes, cpu_seconds: float, memory: int) -> bytes:
    reading, writing = os.pipe()
    if (fork := os.fork()) == 0:
        try:
            os.close(reading)
            _limit_resources(cpu_seconds, memory)
            reply = compiling_thread().submit(_build, line).result()
            with os.fdopen(writing, "wb") as pipe:
                pipe.write(json.encode(reply) + b"\n")
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        ready, _, _ = select.select([pipe, sys.stdin], [], [])
        written = pipe.readline() if pipe in ready else b""
    os.kill(fork, signal.SIGKILL)
    os.waitpid(fork, 0)
    return written if written.endswith(b"\n") else json.encode(OverBudget()) + b"\n"


def main() -> None:
    cpu_seconds, memory = float(sys.argv[1]), int(sys.argv[2])
    sys.setrecursionlimit(_RECURSION_LIMIT)
    for line in sys.stdin.buffer:
        sys.stdout.buffer.write(_build_in_fork(line, cpu_seconds, memory))
        sys.stdout.buffer.flush()


main()
