"""Writing ended exchanges to a folder, on a thread that no request ever waits for."""

import asyncio
import atexit
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from time import monotonic

from tokenwire.core.errors import SetupError
from tokenwire.core.log import log
from tokenwire.recording.folder import Folder, TooLarge, name_for
from tokenwire.recording.owners import Owners
from tokenwire.recording.rendering import Ended, render

FLUSH_SECONDS = 5.0
SLOW_SECONDS = 5.0
TIDY_SECONDS = 1.0
# Tidying lists the whole folder, so a large one is tidied less often: it takes at most a hundredth of the time.
_TIDY_PAUSE_FACTOR = 100
# What a waiting exchange takes beside its bodies.
_WAITING_BYTES = 8 * 1024
_BEHIND = "Recording to %s cannot keep up, so exchanges may be cut short or left out. Requests are not affected."


class Recorder:
    def __init__(self, path: Path, limit: int, *, only_faults: bool = False) -> None:
        self.path = path
        self.only_faults = only_faults
        self._folder = Folder(path, limit)
        try:
            self._folder.create()
        except OSError as error:
            reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise SetupError(f"Cannot record to {path}: {reason}.") from None
        self.owners = Owners()
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._waiting_since: deque[float] = deque()
        self._said: set[str] = set()

    def submit(self, ended: Ended, secrets: Sequence[bytes], key: bytes, *, private: bool) -> None:
        """Record an exchange soon, or drop it. Either way its memory is given back."""
        memory = ended.capture.memory
        if self.only_faults and not ended.has_fault:
            memory.release()
        elif memory.take(_WAITING_BYTES):
            self._start()
            self._waiting_since.append(now := monotonic())
            if now - self._waiting_since[0] > SLOW_SECONDS:
                self._say_once(_BEHIND)
            self._jobs.put(partial(self._write, ended, secrets, self.owners.of(key), private))
        else:
            memory.release()
            self._say_once(_BEHIND)

    def _start(self) -> None:
        # Late, because a host may fork after it has built the app. A daemon, because a disk may hang for ever.
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, args=[self._jobs], name="tokenwire-record", daemon=True)
            self._thread.start()
            atexit.register(self.flush)  # A mounted app is never told to close.

    def flush(self) -> None:
        """Wait a few seconds at most for what has been submitted, and end the thread."""
        thread, self._thread = self._thread, None
        jobs, self._jobs = self._jobs, SimpleQueue()
        if thread:
            atexit.unregister(self.flush)
            jobs.put(None)
            thread.join(FLUSH_SECONDS)
            if thread.is_alive():
                self._say_once("Recording to %s has not caught up, so the last exchanges are left out.")

    async def close(self) -> None:
        await asyncio.to_thread(self.flush)

    def _run(self, jobs: SimpleQueue[Callable[[], None] | None]) -> None:
        tidy_at, untidy = 0.0, True
        while True:
            if untidy and (began := monotonic()) >= tidy_at:
                self._guarded(self._folder.tidy)
                tidy_at, untidy = monotonic() + max(TIDY_SECONDS, (monotonic() - began) * _TIDY_PAUSE_FACTOR), False
            with suppress(Empty):
                if (job := jobs.get(timeout=max(tidy_at - monotonic(), 0) if untidy else None)) is None:
                    break
                self._guarded(job)
                del job  # It holds the bodies.
                untidy = True
        if untidy:
            self._guarded(self._folder.tidy)

    def _write(self, ended: Ended, secrets: Sequence[bytes], owner: str, private: bool) -> None:
        try:
            rendered = render(ended, secrets, owner, private=private)
            self._folder.write(name_for(ended.started, rendered.exchange.id), rendered.files)
        finally:
            ended.capture.memory.release()
            self._waiting_since.popleft()
        if any(body.truncated for body in rendered.exchange.bodies):
            self._say_once("Some recordings in %s hold only a body's start: it was too large, or the disk too slow.")

    def _guarded(self, job: Callable[[], None]) -> None:
        try:
            job()
        except TooLarge:
            self._say_once("Recording to %s leaves out exchanges that are larger than --record-limit.")
        except OSError as error:
            self._say_once("Cannot record to %s: %s. Exchanges are left out while that lasts.", error.strerror)
        except Exception as error:
            self._say_once("Recording to %s failed with %s. Please report this.", type(error).__name__)

    def _say_once(self, message: str, *values: object) -> None:
        if message not in self._said:
            self._said.add(message)
            log.warning(message, self.path, *values)
