"""Counting JSON values, reserving memory, and stopping work that nobody waits for."""

import asyncio
import json
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenwire.core import budget
from tokenwire.core.budget import MemoryBudget, Reservation
from tokenwire.core.errors import ApiError
from tokenwire.core.json import count_values
from tokenwire.core.log import warn_once
from tokenwire.core.offload import checkpoint, in_thread

MIB = 2**20
tricky = st.text('",[]{}\\a', max_size=12)
documents = st.recursive(
    st.none() | st.integers() | tricky,
    lambda inner: st.lists(inner, min_size=1) | st.dictionaries(tricky, inner, min_size=1),
)


def nested_values(value):
    inner = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
    return len(inner) + sum(map(nested_values, inner))


@given(documents, st.integers(1, 40))
def test_only_values_count_against_the_limit_and_never_the_text_in_strings(document, limit):
    count, actual = count_values(json.dumps(document), limit), nested_values(document)
    assert (count > limit) == (actual > limit)
    assert count > limit or count >= actual


def test_large_requests_share_a_limit_and_cannot_shut_ordinary_ones_out():
    shared = MemoryBudget()
    with Reservation(shared) as first, Reservation(shared) as second:
        first.grow(budget.LIMIT + MIB)
        with pytest.raises(ApiError) as refused:
            second.grow(budget.ORDINARY_BYTES + 1)
        assert (refused.value.status, refused.value.retry_after) == (429, 1)
        second.grow(budget.ORDINARY_BYTES)
        first.grow(budget.RESERVE)
        with Reservation(shared) as tiny:
            tiny.grow(budget.NEVER_REFUSED_BYTES)
            with pytest.raises(ApiError):
                tiny.grow(1)
    first.grow(MIB)
    assert shared.held == 0


def test_small_work_passes_large_work_which_stops_when_it_is_cancelled():
    running, stopped, queued = threading.Event(), threading.Event(), []

    def endless():
        running.set()
        try:
            while not stopped.wait(0.001):
                checkpoint()
        finally:
            stopped.set()

    async def main():
        large = [asyncio.create_task(in_thread(work, 16 * MIB)) for work in (endless, lambda: queued.append(1))]
        assert await in_thread(lambda: running.wait(20), 1)
        for task in reversed(large):
            task.cancel()
        await asyncio.wait(large)
        assert await in_thread(stopped.is_set, 16 * MIB)

    asyncio.run(main())
    assert not queued


def test_a_warning_is_said_once_and_cannot_flood_the_log(caplog):
    for number in [0, 0, *range(500)]:
        warn_once("Leaving out %a", f"{number}\n" + "x" * 999)
    assert len(caplog.messages) == len(set(caplog.messages)) == 100
    assert all(len(message) < 100 and message.isprintable() for message in caplog.messages)
