"""The pool's decisions, on models that are only a size. tests/operating/test_models.py has real ones."""

import asyncio
import random

import pytest

from tokenwire.core.errors import ApiError, SetupError
from tokenwire.local.engine.placement import Placement, Weights
from tokenwire.local.pool import Pool


class Model:
    def __init__(self, name, needs, history, idle=0):
        self.name, self.needs, self.history, self.idle_seconds = name, needs, history, idle
        self.size, self.resident, self.cache_limit = 0, False, None

    async def load(self, neighbours):
        await asyncio.sleep(0)
        Placement(self.name, Weights(self.needs), 100 - neighbours.held, neighbours).claim()
        assert not self.resident
        self.size, self.resident = self.needs, True
        self.history.append(f"+{self.name}")

    async def unload(self):
        self.resident = False
        self.history.append(f"-{self.name}")
        await asyncio.sleep(0)

    def limit_cache(self, size):
        self.cache_limit = size


async def use(pool, model, until=None):
    async with pool.hold(model):
        if until:
            await until.wait()
        assert model.resident


async def settle():
    for _ in range(50):
        await asyncio.sleep(0)


@pytest.mark.parametrize(("budget", "needs"), [(25, 10), (None, 40)], ids=["a budget", "the machine"])
def test_the_least_recently_used_makes_room(budget, needs):
    async def scenario(history):
        pool, (a, b, c) = Pool(3, budget), (Model(name, needs, history) for name in "abc")
        for model in (a, b, a, c, b):
            await use(pool, model)
        return list(history)

    assert asyncio.run(scenario([])) == ["+a", "+b", "-b", "+c", "-a", "+b"]


def test_ram_caches_share_what_the_models_leave_of_the_budget():
    async def scenario(history):
        pool, a, b = Pool(2, 50), Model("a", 10, history), Model("b", 20, history)
        await use(pool, a)
        alone = a.cache_limit
        await use(pool, b)
        together = a.cache_limit, b.cache_limit
        pool.retire(b)
        await settle()
        return alone, together, a.cache_limit

    assert asyncio.run(scenario([])) == (40, (10, 10), 40)


def test_a_busy_model_leaves_after_its_streams_and_takes_no_new_ones():
    async def scenario(history):
        pool, a, b, done = Pool(2, 10), Model("a", 10, history), Model("b", 10, history), asyncio.Event()
        tasks = await started(use(pool, a, done), use(pool, b), use(pool, a), use(pool, b))
        assert history == ["+a"]
        assert not any(task.done() for task in tasks)
        done.set()
        await asyncio.gather(*tasks)
        return list(history)

    assert asyncio.run(scenario([])) == ["+a", "-a", "+b", "-b", "+a"]


async def started(*work):
    tasks = []
    for each in work:
        tasks.append(asyncio.create_task(each))
        await settle()
    return tasks


def test_a_pending_eviction_holds_up_no_other_model_and_can_be_withdrawn():
    async def scenario(history):
        pool, done = Pool(3, 15), asyncio.Event()
        a, b, small = Model("a", 10, history), Model("b", 10, history), Model("small", 2, history)
        _, newcomer, again, fitting = await started(use(pool, a, done), use(pool, b), use(pool, a), use(pool, small))
        assert (again.done(), fitting.done()) == (False, True)
        newcomer.cancel()
        await settle()
        assert again.done()
        done.set()
        await settle()
        return list(history)

    assert asyncio.run(scenario([])) == ["+a", "+small"]


def test_whichever_busy_model_ends_first_makes_the_room():
    async def scenario(history):
        pool, (a, b, c) = Pool(3, 20), (Model(name, 10, history) for name in "abc")
        never, soon = asyncio.Event(), asyncio.Event()
        *_, again = await started(use(pool, a, never), use(pool, b, soon), use(pool, c), use(pool, a))
        soon.set()
        await settle()
        assert again.done()
        return list(history)

    assert asyncio.run(scenario([])) == ["+a", "+b", "-b", "+c"]


def test_a_load_that_keeps_failing_stops_evicting():
    class Broken(Model):
        async def load(self, neighbours):
            Placement(self.name, Weights(self.needs), 100 - neighbours.held, neighbours).claim()
            raise SetupError("corrupt")

    async def scenario(history):
        pool, a, broken = Pool(2, 10), Model("a", 10, history), Broken("broken", 10, history)
        for _ in range(5):
            await use(pool, a)
            with pytest.raises(SetupError, match="corrupt"):
                await use(pool, broken)
        return list(history)

    assert asyncio.run(scenario([])) == ["+a", "-a", "+a", "-a", "+a"]


def test_a_model_that_can_never_fit_evicts_nothing():
    async def scenario(history):
        pool = Pool(2, 20)
        await use(pool, Model("a", 10, history))
        with pytest.raises(SetupError, match="memory budget"):
            await use(pool, Model("b", 30, history))
        return list(history)

    assert asyncio.run(scenario([])) == ["+a"]


def test_an_interrupt_fails_those_who_wait():
    async def scenario(history):
        pool = Pool(2, 10)
        async with pool.hold(Model("a", 10, history)):
            waiting = asyncio.create_task(use(pool, Model("b", 10, history)))
            await settle()
            pool.interrupt()
            with pytest.raises(ApiError, match="shutting down"):
                await waiting
        await pool.close()
        return history

    assert asyncio.run(scenario([])) == ["+a", "-a"]


@pytest.mark.parametrize("seed", range(60))
def test_any_traffic_stays_in_the_budget_and_is_served(seed):
    async def scenario(rng):
        pool = Pool(4, 30)
        models = [Model(name, rng.choice([10, 20]), [], idle=rng.choice([0, 1e-4])) for name in "abcd"]

        async def request(model):
            async with pool.hold(model):
                for _ in range(rng.randrange(20)):
                    assert model.resident
                    assert sum(each.size for each in models if each.resident) <= 30
                    await asyncio.sleep(0)

        tasks = []
        for _ in range(200):
            tasks.append(asyncio.create_task(request(rng.choice(models))))
            if rng.random() < 0.2:
                rng.choice(tasks).cancel()
            if rng.random() < 0.1:
                pool.retire(rng.choice(models))
            for _ in range(rng.randrange(6)):
                await asyncio.sleep(0)
        results = await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 20)
        assert not [result for result in results if isinstance(result, Exception)]
        await pool.close()
        assert not any(model.resident for model in models)

    asyncio.run(scenario(random.Random(seed)))
