"""The heavy scenes at a thousandth of their size, and scenes that must be found harmful."""

import asyncio
import math

from bench.soak import heavy
from bench.soak.bystander import Limits, Result, watch
from bench.soak.report import render_heavy
from tests.support.process import COMMAND


def watched(scenes, model_path, limits):
    result = Result()
    asyncio.run(watch(result, scenes, [COMMAND], model_path, 1, limits))
    return result


def test_every_scene_plays_in_miniature(model_path):
    scenes = [scene for group in heavy.GROUPS for scene in heavy.scenes(group, 0.001)]
    result = watched(scenes, model_path, Limits(gap_seconds=math.inf, aftermath_seconds=0))
    assert not result.violations, render_heavy(result)
    for measured in result.scenes:
        assert measured.outcomes, measured.scene.name
        assert f"| {measured.scene.name} |" in render_heavy(result)
        if measured.scene.server == "proxy":
            assert set(measured.outcomes) == {"served"}, measured.scene.name


def test_a_stall_too_much_memory_and_a_bad_end_are_violations(model_path):
    async def freezes(sender):
        sender.rig.proxy.process.suspend()
        await asyncio.sleep(0.8)
        sender.rig.proxy.process.resume()

    async def dies(sender):
        sender.rig.proxy.process.kill()

    scenes = [heavy.Scene("Frozen", "proxy", freezes), heavy.Scene("Dead", "proxy", dies)]
    found = "\n".join(watched(scenes, model_path, Limits(0.5, 1, 0.5)).violations)
    assert "Frozen: the bystander waited" in found
    assert "Frozen: proxy took" in found
    assert "SIGTERM did not end proxy cleanly" in found
