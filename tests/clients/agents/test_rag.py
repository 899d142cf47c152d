import json
from pathlib import Path

import pytest

from tests.support.process import STARTER, running
from tokenwire.local.store.obtain import obtain

MODELS = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2", STARTER
PROGRAM = Path(__file__).with_name("programs") / "rag.py"


@pytest.fixture(scope="module")
def servers():
    for model in MODELS:
        obtain(model)
    with (
        running("serve", *MODELS, "--threads", 1, "--context", 1024, "--api-key", "dummy") as server,
        running("proxy", server.url) as proxy,
    ):
        yield {"server": server, "proxy": proxy}
        assert "Traceback" not in server.log + proxy.log


@pytest.mark.parametrize("through", ["server", "proxy"])
def test_one_server_embeds_reranks_and_answers(python_bin, isolated, servers, through):
    variables = {"OPENAI_BASE_URL": servers[through].url, "OPENAI_API_KEY": "dummy"}
    seen = json.loads(isolated(python_bin / "python", PROGRAM, *MODELS, **variables))

    assert seen["retrieved"] == [1, 3, 4]
    assert seen["refused"] == "documents[2]"
    (first, high), (second, low) = seen["ranked"]
    assert (first, second) == (3, 1)
    assert 0 < low < high == seen["best_score"] < 1
    assert seen["tokens"] > 256
    assert "7:45" in seen["answer"]
