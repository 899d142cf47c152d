"""Stored responses, in SQLite.

A response holds its own items and points at the one before it, so a chain takes linear space. One that is deleted or
expired is out of reach at once, and its items stay for as long as a later response continues from them.

A background response is stored as failed when it begins, and again when it ends, so a killed server leaves nothing to
clean up. In between its process holds a file lock, which tells every other that it is still running.
"""

import asyncio
import hashlib
import os
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout
from msgspec.json import decode, encode

from tokenwire.core.budget import parsed_size
from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json, count_values
from tokenwire.core.log import log
from tokenwire.core.offload import checkpoint, in_pool

VERSION = 1
MAX_RECALLED_BYTES = 64 * 2**20
MAX_RECALLED_VALUES = 8_000_000
LOCK_SECONDS = 30

T = TypeVar("T")
_INTERRUPTED = {"code": "server_error", "message": "The server stopped before the response was finished."}
# Threads of its own, so that a slow disk holds up no request that stores nothing.
_POOL = ThreadPoolExecutor(3, "tokenwire-store")
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
PRAGMA user_version = {VERSION};
CREATE TABLE responses (id TEXT PRIMARY KEY, owner BLOB NOT NULL, previous TEXT, expires REAL NOT NULL, body BLOB);
CREATE INDEX responses_by_previous ON responses (previous);
CREATE INDEX responses_by_expiry ON responses (expires);
CREATE TABLE items (
    response TEXT NOT NULL REFERENCES responses ON DELETE CASCADE,
    position INTEGER NOT NULL,
    id TEXT NOT NULL,
    is_output INTEGER NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (response, position)
);
CREATE INDEX items_by_id ON items (id);
PRAGMA journal_mode = WAL;
"""
_CHAIN = """
WITH RECURSIVE chain (id, previous, depth) AS (
    SELECT id, previous, 0 FROM responses WHERE id = ?
    UNION ALL
    SELECT responses.id, responses.previous, depth + 1 FROM responses JOIN chain ON responses.id = chain.previous
)
SELECT id FROM chain ORDER BY depth DESC
"""
_ITEMS = "SELECT body FROM items WHERE response = ? AND (? OR NOT is_output) ORDER BY position"
_ITEM = """
SELECT items.body FROM items JOIN responses ON response = responses.id
WHERE items.id = ? AND owner = ? AND expires > ? ORDER BY items.rowid LIMIT 1
"""
_SWEEP = """
WITH RECURSIVE needed (id) AS (
    SELECT id FROM responses AS old WHERE expires <= :now
        AND EXISTS (SELECT 1 FROM responses WHERE previous = old.id AND expires > :now)
    UNION SELECT previous FROM responses JOIN needed USING (id) WHERE previous IS NOT NULL
)
DELETE FROM responses WHERE expires <= :now AND id NOT IN needed
"""


def _unusable(problem: str) -> ApiError:
    message = f"The response store {problem}. Send 'store': false, or start the server with --keep-responses 0."
    return ApiError(message, status=500, code="store_unavailable")


class ResponseStore:
    """The responses of one key. Each call has its own connection, so threads and processes can share the file."""

    def __init__(self, path: Path, days: int, key: str, reserve: Callable[[int], None] = lambda _: None) -> None:
        """`reserve` is told of the memory that each item will take, before it is read."""
        self._path = path
        self._seconds = days * 86400
        self._owner = hashlib.sha256(b"tokenwire responses\0" + key.encode()).digest()
        self._reserve = reserve

    async def check(self) -> None:
        """Raise now what would otherwise be raised after the answer was paid for."""
        await self._run(lambda _: None)

    async def save(self, response: Json, earlier: list[Json], inputs: list[Json]) -> None:
        def write(database: sqlite3.Connection) -> None:
            previous, own = response["previous_response_id"], inputs
            if not database.execute("SELECT 1 FROM responses WHERE id = ?", [previous]).fetchone():
                previous, own = None, earlier + inputs  # It may have been deleted while this one was written.
            body = encode({**response, "output": []})
            row = (response["id"], self._owner, previous, time.time() + self._seconds, body)
            database.execute("INSERT INTO responses VALUES (?, ?, ?, ?, ?)", row)
            _append(database, response["id"], own, is_output=False)
            _append(database, response["id"], response["output"], is_output=True)
            database.execute(_SWEEP, {"now": time.time()})

        await self._run(write, "IMMEDIATE")

    async def begin(self, response: Json, earlier: list[Json], inputs: list[Json]) -> None:
        """Store a background response as it will read if it is never finished. `lock` it first."""
        await self.save({**response, "status": "failed", "error": _INTERRUPTED}, earlier, inputs)

    async def finish(self, response: Json) -> None:
        """Store the end of a background response, unless it has been deleted."""

        def write(database: sqlite3.Connection) -> None:
            if self._body(database, response["id"]) is not None:
                body = encode({**response, "output": []})
                database.execute("UPDATE responses SET body = ? WHERE id = ?", [body, response["id"]])
                _append(database, response["id"], response["output"], is_output=True)

        await self._run(write, "IMMEDIATE")

    def lock(self, response_id: str) -> Callable[[], None]:
        """Mark a response as running, until the result is called or this process ends."""
        return _hold(self._lock_path(response_id), 0)

    async def is_running(self, response_id: str) -> bool:
        def probe() -> bool:
            try:
                if (path := self._lock_path(response_id)).exists():
                    _hold(path, 0.05)()  # It waits a little, in case the holder is only another probe.
            except Timeout:
                return True
            return False

        return await in_pool(probe, _POOL)

    def _lock_path(self, response_id: str) -> Path:
        name = hashlib.sha256(self._owner + ascii(response_id).encode()).hexdigest()
        return self._path.with_name("running") / f"{name}.lock"

    async def response(self, response_id: str) -> Json | None:
        def read(database: sqlite3.Connection) -> Json | None:
            if (body := self._body(database, response_id)) is None:
                return None
            query = "SELECT body FROM items WHERE response = ? AND is_output ORDER BY position"
            recall = _Recall(self._reserve)
            output = [recall.decode(item) for (item,) in database.execute(query, [response_id])]
            response = {**recall.decode(body), "output": output}
            unfinished = running and response["error"] == _INTERRUPTED
            return {**response, "status": "in_progress", "error": None} if unfinished else response

        running = await self.is_running(response_id)  # First, because a response is stored before it is unlocked.
        return await self._run(read)

    async def conversation(self, response_id: str, with_output: bool = True) -> list[Json] | None:
        """Every item up to the end of that response, or up to the start of its output."""

        def read(database: sqlite3.Connection) -> list[Json] | None:
            if self._body(database, response_id) is None:
                return None
            recall, items = _Recall(self._reserve, "previous_response_id" if with_output else None), []
            for (link,) in database.execute(_CHAIN, [response_id]).fetchall():
                rows = database.execute(_ITEMS, [link, with_output or link != response_id])
                items += [recall.decode(body) for (body,) in rows]
            return items

        return await self._run(read)

    async def items(self, ids: list[str]) -> dict[str, Json]:
        """Those of the items that exist."""

        def read(database: sqlite3.Connection) -> dict[str, Json]:
            recall, found = _Recall(self._reserve, "input"), {}
            for item_id, count in Counter(ids).items():
                checkpoint()
                if row := database.execute(_ITEM, [item_id, self._owner, time.time()]).fetchone():
                    found[item_id] = recall.decode(row[0], count)
            return found

        return await self._run(read) if ids else {}

    async def delete(self, response_id: str) -> bool:
        def write(database: sqlite3.Connection) -> bool:
            if self._body(database, response_id) is None:
                return False
            database.execute("UPDATE responses SET expires = 0, body = NULL WHERE id = ?", [response_id])
            database.execute(_SWEEP, {"now": time.time()})
            return True

        return await self._run(write, "IMMEDIATE")

    def _body(self, database: sqlite3.Connection, response_id: str) -> bytes | None:
        query = "SELECT body FROM responses WHERE id = ? AND owner = ? AND expires > ?"
        row = database.execute(query, [response_id, self._owner, time.time()]).fetchone()
        return row[0] if row else None

    async def _run(self, work: Callable[[sqlite3.Connection], T], mode: str = "DEFERRED") -> T:
        """Run one transaction. A lock is waited for here and not in SQLite, so the wait takes no thread."""
        pause, deadline = 0.002, time.monotonic() + LOCK_SECONDS
        while True:
            try:
                return await in_pool(lambda: self._transaction(work, mode), _POOL)
            except (sqlite3.Error, OSError) as error:
                locked = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
                if not locked or time.monotonic() > deadline:
                    log.error("Cannot use %s: %s", self._path, error)
                    raise _unusable("cannot be used, and the server's log says why") from None
            await asyncio.sleep(pause := min(2 * pause, 0.2))

    def _transaction(self, work: Callable[[sqlite3.Connection], T], mode: str) -> T:
        if not self._path.exists():
            self._create()
        with closing(sqlite3.connect(self._path, timeout=0, isolation_level=None)) as database:
            database.executescript(f"PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; BEGIN {mode}")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise _unusable(f"has format {version}, from a newer tokenwire, and this one reads {VERSION}")
            if version != VERSION:
                raise sqlite3.DatabaseError("the file is not a response store")
            result = work(database)
            database.execute("COMMIT")
            return result

    def _create(self) -> None:
        """Make the file aside and link it in, so that no process meets it half made or open to other users."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".responses-", dir=self._path.parent) as folder:
            draft = Path(folder, self._path.name)
            draft.touch(0o600)
            with closing(sqlite3.connect(draft)) as database:
                database.executescript(_SCHEMA)
            with suppress(FileExistsError):
                os.link(draft, self._path)


def _append(database: sqlite3.Connection, response_id: str, items: list[Json], *, is_output: bool) -> None:
    (start,) = database.execute("SELECT count(*) FROM items WHERE response = ?", [response_id]).fetchone()
    for position, item in enumerate(items, start):
        checkpoint()
        row = (response_id, position, item["id"], is_output, encode(item))
        database.execute("INSERT INTO items VALUES (?, ?, ?, ?, ?)", row)


def _hold(path: Path, seconds: float) -> Callable[[], None]:
    """Take a lock. The result gives it back, and removes its file."""
    lock = FileLock(path, thread_local=False)
    lock.acquire(seconds, poll_interval=0.01)

    def release() -> None:
        lock.release()
        with suppress(OSError):
            path.unlink()

    return release


class _Recall:
    """Decodes stored JSON within the request's memory, and within the limits if `param` names it."""

    def __init__(self, reserve: Callable[[int], None], param: str | None = None) -> None:
        self._reserve = reserve
        self._param = param
        self._bytes = self._values = 0

    def decode(self, body: bytes, uses: int = 1) -> Json:
        checkpoint()
        text = body.decode()
        # Commas in prose are not worth telling from values, unless they are dense.
        values = count_values(text, len(text) // 16)
        self._bytes += uses * len(body)
        self._values += uses * values
        if self._param and (self._bytes > MAX_RECALLED_BYTES or self._values > MAX_RECALLED_VALUES):
            limits = f"{MAX_RECALLED_BYTES // 2**20} MiB, or {MAX_RECALLED_VALUES:,} JSON values"
            message = f"The stored items that '{self._param}' names are larger than {limits}."
            raise ApiError(message, status=413, param=self._param, code="request_too_large")
        self._reserve(uses * parsed_size(sys.getsizeof(text), values))
        return decode(body, type=Json)
