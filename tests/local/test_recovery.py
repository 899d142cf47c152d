"""Who is blamed for crashes, on workers that run nothing. tests/server/test_crashes.py has real ones."""

import asyncio
from contextlib import contextmanager

import pytest

from tokenwire.core.errors import ApiError
from tokenwire.local import recovery
from tokenwire.local.embedding import LocalEmbedding
from tokenwire.local.engine.messages import Embed, Output
from tokenwire.local.worker import Worker


class Idle(Worker):
    def __init__(self):
        super().__init__("model")
        self.sent = []

    def _send(self, message):
        if isinstance(message, Embed):
            self.sent.append(message)


class Model:
    def __init__(self):
        self.supervisor, self.worker = recovery.Supervisor(), Idle()

    @contextmanager
    def request(self):
        """The same request each time."""

        async def reload():
            return self.worker

        with self.supervisor.run(work := LocalEmbedding([[1], [2]], 1), self.worker, reload):
            yield work

    async def crash(self, *, running=None):
        dead, self.worker = self.worker, Idle()
        dead.alive, dead.running = False, set(running._ids if running else ())
        self.supervisor.worker_ended(dead)
        await asyncio.sleep(0)

    def refusal(self):
        with pytest.raises(ApiError, match="keeps crashing") as refused, self.request():
            pass
        return refused.value.retry_after


def test_a_request_that_crashes_workers_outside_its_steps_ends_and_is_then_refused():
    async def scenario():
        model = Model()
        for _ in range(3):
            with model.request() as work:
                for _ in range(8):
                    assert not work.ended
                    await model.crash()
                assert "crashed 8 times while this request waited" in str(work.result.exception())
        return model.refusal()

    assert asyncio.run(scenario()) == 60


def test_output_starts_the_count_of_restarts_again():
    async def scenario():
        model = Model()
        with model.request() as work:
            for vector in (b"1", b"2"):
                for _ in range(7):
                    await model.crash()
                (message,) = model.worker.sent
                model.worker._listeners[message.id](Output(message.id, vectors=[vector], finished=vector == b"2"))
            return work.result.result(), message.inputs

    assert asyncio.run(scenario()) == ([b"1", b"2"], [[2]])


def test_a_client_that_leaves_in_each_pause_and_tries_again_runs_alone_and_is_then_refused():
    async def scenario():
        model, alone = Model(), []
        for _ in range(3):
            with model.request() as work:
                alone.append(model.worker.sent[-1].alone)
                await model.crash(running=work)
        return alone, model.refusal()

    assert asyncio.run(scenario()) == ([False, True, True], 60)


def test_a_culprits_twin_in_the_queue_runs_alone():
    async def scenario():
        model = Model()
        with model.request() as first, model.request():
            await model.crash(running=first)
            before = [message.alone for message in model.worker.sent]
            await model.crash(running=first)
            assert "crashed twice" in str(first.result.exception())
            return before, [message.alone for message in model.worker.sent]

    assert asyncio.run(scenario()) == ([True, False], [True])


def test_a_refusal_grows_and_only_a_whole_answer_clears_it(monkeypatch):
    async def scenario():
        culprits, work, refusals = recovery.Culprits(), LocalEmbedding([[1]], 1), []
        culprits.add(work, stuck=True)
        for _ in range(8):
            culprits.add(work, stuck=True)
            culprits.add(work, stuck=False)
            with pytest.raises(ApiError) as refused:
                culprits.check(work)
            refusals.append(refused.value.retry_after)
        culprits.forget(work)
        return refusals, work in culprits

    monkeypatch.setattr(recovery, "monotonic", lambda: 0)
    assert asyncio.run(scenario()) == ([60, 120, 240, 480, 960, 1920, 3600, 3600], False)
