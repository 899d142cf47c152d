"""Every case and recording of Responses, Messages and agents' chats, through the proxy and the SDKs' helpers."""

import json
from contextlib import ExitStack

import pytest

import tokenwire
from tests.proxy.relayed import APIS, CASES, SDK_ERRORS, client_for, request, summary, values, with_the_helper
from tests.proxy.test_corpus import RECORDINGS, assert_right, recordings
from tests.support.api import CHAT, ask
from tests.support.process import running
from tests.support.shared import needs_shared
from tests.support.upstream import canned


def cases(*folders):
    paths = [path for folder in folders for path in sorted((CASES / folder).glob("*.sse"))]
    assert {path.parent.name for path in paths} == set(folders)
    return pytest.mark.parametrize("case", paths, ids=lambda path: f"{path.parent.name}-{path.stem}")


def expectation(case):
    return json.loads(case.with_suffix(".json").read_bytes())


def assert_as_expected(answer, expected):
    found = summary(answer)
    assert (found["parts"], found["end"]) == (expected["parts"], expected["end"])
    assert found["usage"] == (expected["usage"] or found["usage"])


@pytest.fixture(scope="module")
def relay(upstream):
    flags = "--speaks=chat,responses,messages", "--parse-markup", "--reasoning-field=reasoning"
    with running("proxy", upstream.url, *flags) as started:
        yield started
        assert "Traceback" not in started.log


@pytest.fixture(scope="module", params=["proxy", "transport"])
def clients(request, relay, upstream):
    def client(api):
        if request.param == "proxy":
            return client_for(api, relay.url)
        return client_for(api, upstream.url, http_client=tokenwire.http_client(parse_markup=True))

    with ExitStack() as stack:
        yield {api: stack.enter_context(client(api)) for api in APIS}


@cases(*APIS)
def test_a_case_streamed_and_not(clients, upstream, case):
    api, expected = case.parent.name, expectation(case)
    upstream.answer(canned(case.read_bytes(), cut=211))
    create = getattr(clients[api], api).create
    if expected.get("error"):
        with pytest.raises(SDK_ERRORS):
            with_the_helper(api, clients[api], texts := [])
        assert "".join(texts) == expected["partial_text"]
        with pytest.raises(SDK_ERRORS) as failure:
            create(**request(api))
        assert failure.value.status_code == 502
    else:
        assert_as_expected(with_the_helper(api, clients[api]), expected)
        assert_as_expected(create(**request(api)).to_dict(warnings=False), expected)


@cases("agents")
def test_an_agents_case_streamed_and_not(clients, upstream, case):
    expected, chat = expectation(case), clients["responses"].chat.completions
    asked = {name: value for name, value in expected.get("request", ask()).items() if name != "stream"}
    upstream.answer(canned(case.read_bytes(), cut=61))
    with chat.stream(**asked) as stream:
        streamed = stream.until_done().current_completion_snapshot
    for answer in streamed, chat.create(**asked):
        assert_right(answer.to_dict(warnings=False), expected)
        for call in answer.choices[0].message.tool_calls or ():
            assert f'"{call.id}"' not in json.dumps(asked)


def test_reasoning_comes_in_the_field_that_was_asked_for(relay, upstream):
    upstream.answer(canned((CASES / "agents" / "think-tags-in-content.sse").read_bytes()))
    for stream in True, False:
        text = relay.http.post(CHAT, json=ask(stream=stream)).text
        assert ('"reasoning":' in text, "reasoning_content" in text) == (True, False)


def test_markup_is_parsed_for_a_translated_request_too(upstream):
    upstream.answer(canned((CASES / "agents" / "think-tags-in-content.sse").read_bytes()))
    with running("proxy", upstream.url, "--parse-markup") as proxy:
        message = proxy.http.post("/messages", json=request("messages", thinking={"type": "adaptive"})).json()
    assert [block["type"] for block in message["content"]] == ["thinking", "text"]


@needs_shared
@pytest.mark.parametrize(("api", "name"), [(api, name) for api in APIS for name in recordings(f"/v1/{api}")])
def test_a_recording(relay, upstream, api, name):
    upstream.answer(canned(body := (RECORDINGS / name).read_bytes(), cut=1500))
    relayed = relay.http.post(f"/{api}", json=request(api, stream=True)).content
    assert not [finding for finding in tokenwire.check(relayed, api=api) if finding.repaired]
    if not tokenwire.check(body, api=api):
        assert values(relayed) == values(body)
    with client_for(api, relay.url) as client:
        assert with_the_helper(api, client)["id"] == tokenwire.accumulate(body, api=api)["id"]
