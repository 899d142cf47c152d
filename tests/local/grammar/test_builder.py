"""Grammars built in child processes: what passes, what is stopped, and that nothing is left running."""

import asyncio
import json
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.local.grammar.test_schema import ZOD, Containers, chain, obj
from tests.local.grammar.wandering import plan_for
from tests.support.process import eventually
from tests.support.schemas import costly
from tokenwire.core.errors import ApiError
from tokenwire.core.request import AnswerFormat, Tool
from tokenwire.local.grammar import builder as builders
from tokenwire.local.grammar.build import build_grammar
from tokenwire.markup.families import BUILT_IN, FAMILIES


def answering(schema):
    return plan_for(BUILT_IN, tools=[], answer_format=AnswerFormat(schema, "schema")).grammar_spec


def grammar_processes():
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            found += [child] if "tokenwire.local.grammar" in child.cmdline() else []
    return found


def with_builder(work):
    async def run():
        builder = builders.GrammarBuilder()
        try:
            return await work(builder)
        finally:
            await builder.stop()

    try:
        return asyncio.run(run())
    finally:
        assert not grammar_processes()


def built(spec):
    return with_builder(lambda builder: builder.build(spec))


async def slow_build(builder):
    """A build that has reached the slow lane, and the fork that is at it."""
    task = asyncio.create_task(builder.build(answering(costly())))
    while not task.done():
        for process in grammar_processes():
            with suppress(psutil.Error):
                if process.cmdline()[-2] == str(builders.MAX_BUILD_SECONDS) and process.children():
                    return task, process.children()[0]
        await asyncio.sleep(0.01)
    pytest.fail(f"the build ended: {task.exception()}")


def test_a_grammar_is_built_once_for_all_who_ask():
    spec = answering(ZOD)
    first, second = with_builder(lambda builder: asyncio.gather(builder.build(spec), builder.build(spec)))
    assert first is second and first.source == build_grammar(spec).source


@pytest.mark.parametrize("family", ["hermes", "qwen-xml"])
def test_an_agents_many_strict_tools_are_within_the_budget(family):
    tools = [Tool(f"t{n}", parameters=obj(**{f"p{n}": {"type": "string"}}, n={}), strict=True) for n in range(480)]
    schema = Containers.model_json_schema()
    tools += [Tool(f"u{n}", parameters=schema | {"x-n": n}, strict=True) for n in range(32)]
    assert len(built(plan_for(FAMILIES[family], tools=tools).grammar_spec).enforced) == 512


def test_the_deepest_schema_within_the_limits_is_built_or_refused():
    def nested(inner):
        return json.loads('{"items":' * 110 + json.dumps(inner) + "}" * 110)

    links = {f"d{n}": nested({"$ref": f"#/$defs/d{n + 1}"}) for n in range(100)}
    with pytest.raises(ApiError, match="too large"):
        built(answering({"$ref": "#/$defs/d0", "$defs": links | {"d100": {}}}))
    assert built(answering(chain(990))).source


@pytest.mark.parametrize(("limit", "value"), [("MAX_BUILD_SECONDS", 0.2), ("MAX_BUILD_MEMORY", 2**20)])
def test_a_build_is_stopped_at_its_budget(monkeypatch, limit, value):
    monkeypatch.setattr(builders, "MAX_BUILD_SECONDS", 200)
    monkeypatch.setattr(builders, limit, value)
    # Each member gets a copy of the whole schema.
    members = {f"k{n}": {"$ref": "#/$defs/a", "x-n": n} for n in range(900)}
    wide = obj(**members) | {"$defs": {"a": {}}, "x-pad": "x" * 70_000}
    with pytest.raises(ApiError, match="takes more than") as refusal:
        built(plan_for(FAMILIES["qwen-xml"], tools=[Tool("t", parameters=wide, strict=True)]).grammar_spec)
    assert (refusal.value.status, refusal.value.param) == (400, "tools")


def test_a_small_grammar_passes_a_long_build_and_leaving_ends_that():
    async def work(builder):
        task, fork = await slow_build(builder)
        assert (await builder.build(answering({"type": "null"}))).source
        assert fork.is_running() and not task.done()
        task.cancel()
        await asyncio.to_thread(eventually, lambda: not fork.is_running(), 5)
        assert (await builder.build(answering({"type": "boolean"}))).source

    with_builder(work)


def test_shutting_down_fails_a_build():
    async def work(builder):
        task, _ = await slow_build(builder)
        builder.interrupt()
        with pytest.raises(ApiError, match="shutting down"):
            await task

    with_builder(work)


def test_a_malformed_schema_is_refused_by_name():
    tool = Tool("t", parameters={"properties": {"a": {}}, "required": 5}, strict=True, param="tools[0]")
    with pytest.raises(ApiError, match="required") as refusal:
        built(plan_for(FAMILIES["qwen-xml"], tools=[tool]).grammar_spec)
    assert refusal.value.param == "tools[0]"


def test_the_server_leaves_llguidance_and_the_stack_size_to_its_children():
    program = """
import asyncio, sys, threading
del threading.stack_size
import tokenwire.local.backend
from tokenwire.core.request import AnswerFormat
from tokenwire.local.grammar.builder import GrammarBuilder
from tokenwire.local.grammar.turn import GrammarSpec

async def main():
    builder = GrammarBuilder()
    await builder.build(GrammarSpec("hermes", [], False, False, AnswerFormat(None, "schema"), None, False))
    await builder.stop()

asyncio.run(main())
assert "llguidance" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
