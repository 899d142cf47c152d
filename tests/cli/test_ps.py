import os
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.api import CHAT, ask, whole
from tests.support.process import STARTER, eventually, running, tokenwire
from tests.support.upstream import Reply, exact_stream, json_reply, scripted
from tokenwire.cli.overview import read_samples


def table(*arguments, **options):
    result = tokenwire("ps", *arguments, **options)
    assert result.returncode == 0, result.stderr
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def test_a_local_model(model_path):
    with running("serve", STARTER, "--context", 2048, "--parallel", 4) as server:
        usages = [whole(server, ask(max_tokens=1))["usage"] for _ in range(2)]
        hits = usages[1]["prompt_tokens_details"]["cached_tokens"] / (2 * usages[0]["prompt_tokens"])
        eventually(lambda: server.metric("requests_total") == 2)
        memory = f"{server.metric('model_memory_bytes') / 2**20:.0f} MiB"
        with server.http.stream("POST", CHAT, json=ask(n=3, stream=True, max_tokens=1900, ignore_eos=True)):
            assert table(server.url) == [
                "NAME STATE MEMORY SLOTS QUEUE CONTEXT REQUESTS CACHE HITS",
                f"{STARTER} loaded {memory} 3/4 0 2048 2 {hits:.0%}",
            ]
        eventually(lambda: server.metric("busy_slots") == 0)


def test_a_proxy_with_a_key():
    with scripted() as upstream, running("proxy", upstream.url, "--api-key", "secret-key") as proxy:
        refused = tokenwire("ps", proxy.root)
        assert (refused.returncode, "Give --api-key" in refused.stderr) == (1, True)
        assert "has no local models" in tokenwire("ps", proxy.root, "--api-key", "secret-key").stderr
        upstream.answer(Reply(exact_stream("Hi")))
        proxy.http.post(CHAT, json=ask(model="m", stream=True), headers={"authorization": "Bearer secret-key"})
        typed, env = proxy.url.removeprefix("http://") + "/", os.environ | {"TOKENWIRE_UPSTREAM_KEY": "secret-key"}
        assert table(typed, env=env)[1:] == ["m upstream - - - - 1 -"]


def test_replicas_under_a_prefix_and_names_that_would_steer_a_terminal():
    metrics = """tokenwire_model_memory_bytes{model="a\x1b[2J\\n",replica="r2"} 0
tokenwire_queued_requests{model="a\x1b[2J\\n",replica="r2"} 2
tokenwire_model_memory_bytes{model="a\x1b[2J\\n",replica="r1"} 1.048576e+07
tokenwire_slots{model="a\x1b[2J\\n",replica="r1"} 4
tokenwire_busy_slots{model="a\x1b[2J\\n",replica="r1"} NaN
tokenwire_requests_total{model="other",status="404",replica="r1"} 1
"""
    with scripted() as other:
        other.answer(Reply([metrics.encode()], content_type="text/plain"))
        assert table(other.url.removesuffix("/v1") + "/llm/v1")[1:] == [
            r"a\x1b[2J\n r1 loaded 10 MiB -/4 - - 0 -",
            r"a\x1b[2J\n r2 loading - - 2 - 0 -",
        ]
        assert other.last.target == "/llm/metrics"


@pytest.mark.parametrize("metrics", [Reply([b"vllm:running 1\n"]), Reply(status=307), Reply(status=404)])
def test_another_kind_of_server(metrics):
    with scripted() as other:
        other.answer(metrics, json_reply({"data": [{"id": "q\x07 secret-key"}, {"id": 5}, None]}))
        assert table(other.url, "--api-key", "secret-key") == ["NAME", r"q\x07 **********"]


def test_no_server_is_one_line():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = tokenwire("ps", f"127.0.0.1:{unused.getsockname()[1]}")
    (line,) = result.stderr.splitlines()
    assert (result.returncode, "connection refused" in line) == (1, True)


@given(st.lists(st.sampled_from([*'{}",= \\\n#\xff', "tokenwire_", "\ntokenwire_a", "model", "1", "1e999", "9" * 400])))
def test_any_text_can_be_read(pieces):
    assert all(abs(sample.value) < 1e309 for sample in read_samples(("tokenwire_a" + "".join(pieces)).encode()))
