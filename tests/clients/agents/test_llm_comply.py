"""llm-comply, an independent suite. Nothing is passed to its --ignore."""

import json
import re

import pytest

from tests.support.process import STARTER

# Per format: how many tests it has, the one that needs images, and the one that needs a reasoning model.
SUITES = {
    "open-responses": (13, "image-input", "reasoning-summary"),
    "openai-chat": (9, "chat-image-input", "chat-reasoning-summary"),
    "anthropic": (9, "anth-image-input", "anth-thinking-display"),
}
ANTHROPIC_HEADERS = "--auth-header", "x-api-key", "--no-bearer", "--header", "anthropic-version:2023-06-01"

# The suite sends neither a seed nor a temperature, and a small model sometimes talks until it is cut off.
# That alone earns a test another draw.
CUT_OFF = re.compile(r"got '(length|max_tokens|incomplete)'")
REDRAWS = 2


@pytest.fixture
def comply(python_bin, isolated):
    """Runs a suite, or the named tests of it, and gives the results by name."""

    def run(suite, url, model, names):
        options = "--format", suite, "--base-url", url, "--model", model, "--api-key", "dummy"
        selection = ("--filter", ",".join(names)) if names else ()
        headers = ANTHROPIC_HEADERS if suite == "anthropic" else ()
        command = python_bin / "llm-comply", *options, *headers, *selection, "--timeout", "200", "--json"
        return {result["id"]: result for result in json.loads(isolated(*command, statuses=(0, 1)))["results"]}

    def run_with_redraws(suite, url, model, *names):
        results = run(suite, url, model, names)
        for _ in range(REDRAWS):
            if again := [name for name, each in results.items() if all(map(CUT_OFF.search, each.get("errors", [""])))]:
                results |= run(suite, url, model, again)
        return results

    return run_with_redraws


@pytest.mark.parametrize("suite", SUITES)
def test_a_vision_model_passes_the_image_test(comply, vision_server, vision_model, suite):
    image = SUITES[suite][1]
    result = comply(suite, vision_server.url, vision_model.name, image)[image]
    assert (result["status"], result.get("errors", [])) == ("passed", [])


@pytest.mark.parametrize("suite", SUITES)
def test_the_starter_passes_all_but_images_and_reasoning(comply, target, suite):
    results = comply(suite, target.url, STARTER)
    total, image, reasoning = SUITES[suite]
    assert len(results) == total
    assert results.pop(reasoning)["status"] == "skipped"
    assert results.pop(image)["errors"][0].startswith("HTTP 400")
    assert {name: result["errors"] for name, result in results.items() if result["status"] != "passed"} == {}
