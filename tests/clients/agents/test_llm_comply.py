"""llm-comply, an independent suite. Nothing is passed to its --ignore."""

import json

import pytest

from tests.support.process import STARTER

# Per format: how many tests it has, the one that needs images, and the one that needs a reasoning model.
SUITES = {
    "open-responses": (13, "image-input", "reasoning-summary"),
    "openai-chat": (9, "chat-image-input", "chat-reasoning-summary"),
    "anthropic": (9, "anth-image-input", "anth-thinking-display"),
}
ANTHROPIC_HEADERS = "--auth-header", "x-api-key", "--no-bearer", "--header", "anthropic-version:2023-06-01"


@pytest.mark.parametrize("suite", SUITES)
def test_everything_passes_but_images_and_reasoning(python_bin, isolated, target, suite):
    total, image, reasoning = SUITES[suite]
    options = "--format", suite, "--base-url", target.url, "--model", STARTER, "--api-key", "dummy", "--json"
    headers = ANTHROPIC_HEADERS if suite == "anthropic" else ()
    printed = isolated(python_bin / "llm-comply", *options, *headers, statuses=(0, 1))

    results = {result["id"]: result for result in json.loads(printed)["results"]}
    assert len(results) == total
    assert results.pop(reasoning)["status"] == "skipped"
    assert results.pop(image)["errors"][0].startswith("HTTP 400")
    assert [result for result in results.values() if result["status"] != "passed"] == []
