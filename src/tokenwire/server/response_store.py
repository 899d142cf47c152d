"""Stored responses, in SQLite. Every call blocks, so make it in a thread.

A response holds its own items and points at the one before it, so a chain takes linear space. One that is deleted or
expired is out of reach at once, and its items stay for as long as a later response continues from them.
"""

import hashlib
import logging
import os
import sqlite3
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from msgspec.json import decode, encode

from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json

VERSION = 1
MAX_RECALLED_BYTES = 64 * 2**20

log = logging.getLogger("tokenwire")
_LOCK_SECONDS = 30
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
    SELECT id, previous, 0 FROM responses WHERE id = :id
    UNION ALL
    SELECT responses.id, responses.previous, depth + 1 FROM responses JOIN chain ON responses.id = chain.previous
)
SELECT body FROM chain JOIN items ON response = chain.id
WHERE depth OR :with_output OR NOT is_output ORDER BY depth DESC, position
"""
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

    def __init__(self, path: Path, days: int, key: str) -> None:
        self._path = path
        self._seconds = days * 86400
        self._owner = hashlib.sha256(b"tokenwire responses\0" + key.encode()).digest()

    def check(self) -> None:
        """Raise now what would otherwise be raised after the answer was paid for."""
        with self._transaction():
            pass

    def save(self, response: Json, earlier: list[Json], inputs: list[Json]) -> None:
        with self._transaction("IMMEDIATE") as database:
            previous = response["previous_response_id"]
            if not database.execute("SELECT 1 FROM responses WHERE id = ?", [previous]).fetchone():
                previous, inputs = None, earlier + inputs  # It may have been deleted while this one was written.
            body = encode({**response, "output": []})
            row = (response["id"], self._owner, previous, time.time() + self._seconds, body)
            database.execute("INSERT INTO responses VALUES (?, ?, ?, ?, ?)", row)
            rows = (
                (response["id"], position, item["id"], position >= len(inputs), encode(item))
                for position, item in enumerate(inputs + response["output"])
            )
            database.executemany("INSERT INTO items VALUES (?, ?, ?, ?, ?)", rows)
            database.execute(_SWEEP, {"now": time.time()})

    def response(self, response_id: str) -> Json | None:
        with self._transaction() as database:
            if (body := self._body(database, response_id)) is None:
                return None
            query = "SELECT body FROM items WHERE response = ? AND is_output ORDER BY position"
            return {**decode(body), "output": [decode(item) for (item,) in database.execute(query, [response_id])]}

    def conversation(self, response_id: str, with_output: bool = True) -> list[Json] | None:
        with self._transaction() as database:
            if self._body(database, response_id) is None:
                return None
            items, size = [], 0
            for (body,) in database.execute(_CHAIN, {"id": response_id, "with_output": with_output}):
                size += len(body)
                if with_output:
                    _check_size(size, "previous_response_id")
                items.append(decode(body))
            return items

    def items(self, ids: list[str]) -> dict[str, Json]:
        found, size = {}, 0
        with self._transaction() as database:
            for item_id, count in Counter(ids).items():
                if row := database.execute(_ITEM, [item_id, self._owner, time.time()]).fetchone():
                    _check_size(size := size + count * len(row[0]), "input")
                    found[item_id] = decode(row[0])
        return found

    def delete(self, response_id: str) -> bool:
        with self._transaction("IMMEDIATE") as database:
            if self._body(database, response_id) is None:
                return False
            database.execute("UPDATE responses SET expires = 0, body = NULL WHERE id = ?", [response_id])
            database.execute(_SWEEP, {"now": time.time()})
            return True

    def _body(self, database: sqlite3.Connection, response_id: str) -> bytes | None:
        query = "SELECT body FROM responses WHERE id = ? AND owner = ? AND expires > ?"
        row = database.execute(query, [response_id, self._owner, time.time()]).fetchone()
        return row[0] if row else None

    @contextmanager
    def _transaction(self, mode: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        try:
            if not self._path.exists():
                self._create()
            with closing(sqlite3.connect(self._path, _LOCK_SECONDS, isolation_level=None)) as database:
                database.executescript(f"PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; BEGIN {mode}")
                (version,) = database.execute("PRAGMA user_version").fetchone()
                if version > VERSION:
                    raise _unusable(f"has format {version}, from a newer tokenwire, and this one reads {VERSION}")
                if version != VERSION:
                    raise sqlite3.DatabaseError("the file is not a response store")
                yield database
                database.execute("COMMIT")
        except (sqlite3.Error, OSError) as error:
            log.error("Cannot use %s: %s", self._path, error)
            raise _unusable("cannot be used, and the server's log says why") from None

    def _create(self) -> None:
        """Built aside and linked in, so that no process meets it half made or open to other users."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".responses-", dir=self._path.parent) as folder:
            draft = Path(folder, self._path.name)
            draft.touch(0o600)
            with closing(sqlite3.connect(draft)) as database:
                database.executescript(_SCHEMA)
            with suppress(FileExistsError):
                os.link(draft, self._path)


def _check_size(size: int, param: str) -> None:
    if size > MAX_RECALLED_BYTES:
        message = f"The stored items that '{param}' names are larger than {MAX_RECALLED_BYTES // 2**20} MiB."
        raise ApiError(message, status=413, param=param, code="request_too_large")
