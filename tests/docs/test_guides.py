"""The README, the guides, the troubleshooting page and CONTRIBUTING.md, held to what the product does."""

import ast
import json
import re
import tomllib

import anthropic
import openai
import pytest

import tokenwire
from tests.support.guides import CHECKOUT, GUIDES, Reader, block_with, blocks, shows
from tests.support.process import eventually
from tests.support.upstream import DONE, Reply, chunk, json_reply, refusing, scripted

README = CHECKOUT / "README.md"
SOURCE = CHECKOUT / "src" / "tokenwire"
HELLO = [{"role": "user", "content": "Hello!"}]


def repeats_the_role(request):
    """A chat server with that one fault."""
    if request.target == "/v1/models":
        return json_reply({"object": "list", "data": [{"id": "qwen3:8b", "object": "model"}]})
    if request.target != "/v1/chat/completions":
        return Reply(status=404)
    return Reply([*(chunk(text, role="assistant") for text in ("Hello", " there", "!")), chunk(finish="stop"), DONE])


@pytest.fixture
def faulty():
    with scripted() as upstream:
        upstream.answer(repeats_the_role)
        yield upstream


def test_the_readmes_stream_repairs_to_what_it_shows():
    lines = block_with('- {"delta"', README).splitlines()
    sent, shown = ([json.loads(line[2:]) for line in lines if line[0] == sign] for sign in "-+")
    stream = b"".join([*(chunk(choice=choice) for choice in sent), DONE])

    *events, end = b"".join(tokenwire.repair(stream)).decode().split("\n\n")[:-1]

    choices = [json.loads(event.removeprefix("data: "))["choices"] for event in events]
    assert (choices, end) == ([[{"index": 0, "finish_reason": None, **choice}] for choice in shown], "data: [DONE]")
    named = {"role-missing", "tool-index", "tool-arguments-object", "finish-stop-after-call"}
    assert named <= {finding.rule for finding in tokenwire.check(stream)}


@pytest.mark.parametrize("command", ["serve", "proxy"])
def test_the_readmes_commands_answer(command, faulty, tmp_path, request):
    if command == "serve":
        request.getfixturevalue("model_path")
    (line,) = (line for line in block_with("tokenwire serve", README).splitlines() if f" {command} " in line)
    with Reader(tmp_path, faulty.url) as reader:
        reader.type(line)
        client = reader.server.client
        answer = client.chat.completions.create(model=client.models.list().data[0].id, messages=HELLO, max_tokens=4)
    assert answer.choices[0].message.role == "assistant"


def test_run_a_real_model(model_path, tmp_path):
    with Reader(tmp_path) as reader:
        reader.follow(GUIDES / "real-model.md")
        eventually(lambda: "status=200 outcome=ok" in reader.server.log)
        reader.type("echo 'Hello!' | tokenwire chat http://127.0.0.1:8080 --max-tokens 2 || test $? = 3")


def test_connect_codex_or_claude_code(model_path, tmp_path):
    page = GUIDES / "coding-agents.md"
    with Reader(tmp_path) as reader:
        reader.follow(page)
        codex = tomllib.loads(reader.localized(block_with("model_provider", page)))
        claude = dict(re.findall(r"export (\w+)=(\S+)", reader.localized(block_with("claude --model", page))))

        url = codex["model_providers"][codex["model_provider"]]["base_url"]
        with openai.OpenAI(base_url=url, api_key="unused") as client:
            response = client.responses.create(model=codex["model"], input="Hello!", max_output_tokens=16, store=False)
        with anthropic.Anthropic(base_url=claude["ANTHROPIC_BASE_URL"], api_key=claude["ANTHROPIC_API_KEY"]) as client:
            message = client.messages.create(
                model=claude["ANTHROPIC_DEFAULT_HAIKU_MODEL"], messages=HELLO, max_tokens=4
            )
    assert (response.model, message.model) == ("coder", "coder")
    context = tomllib.loads(block_with("[models.coder]", page))["models"]["coder"]["context"]
    assert codex["model_context_window"] == int(claude["CLAUDE_CODE_MAX_CONTEXT_TOKENS"]) == context


def test_fix_another_servers_streams(faulty, tmp_path):
    with Reader(tmp_path, faulty.url) as reader:
        reader.follow(GUIDES / "fix-a-server.md")
        assert "role-repeated" in reader.server.log
    with (
        openai.OpenAI(base_url=faulty.url, api_key="unused") as unrepaired,
        unrepaired.chat.completions.stream(model="m", messages=HELLO) as stream,
    ):
        assert stream.get_final_completion().choices[0].message.role == "assistant" * 3


def traffic(server, key):
    return server.http.get(f"{server.root}/traffic", headers={"authorization": f"Bearer {key}"}).text


def test_find_out_why_a_client_breaks(faulty, tmp_path):
    def newest_recording():
        return max((tmp_path / "recordings").glob("[!.]*"), default=tmp_path)

    with Reader(tmp_path, faulty.url) as reader:
        for block in blocks(GUIDES / "debug-a-client.md"):
            if block.text.startswith("tokenwire check "):
                # A recording is written just after its answer, which only a program is quick enough to notice.
                eventually(lambda: (newest_recording() / "upstream.sse").exists())
                eventually(lambda: "/v1/chat/completions" in traffic(reader.server, key="unused"))
            reader.take(*block)
    roles = [(newest_recording() / name).read_text().count('"role"') for name in ("upstream.sse", "client.sse")]
    assert roles == [3, 1]
    assert [request.target for request in faulty.requests].count("/v1/chat/completions") == 1


def test_run_it_for_a_team(model_path, tmp_path):
    with refusing() as workstation, Reader(tmp_path, workstation) as reader:
        reader.follow(GUIDES / "team.md")
        assert "passed_over=workstation" in reader.server.log
        assert reader.server.http.get("/models").status_code == 401
    assert any('"chat.completion"' in printed for printed in reader.printed)


def test_output_that_differs_from_the_page_is_noticed():
    assert shows("a   b\nskipped\nc 1 d\n", "a b\nc ... d\n")
    assert not shows("a b\nc\n", "c\na b\n")
    assert not shows("assistantassistant\n", "assistant\n")


def messages_in_the_source():
    """Each string of the source, with … for what an f-string or a log call fills in."""
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.JoinedStr):
                yield "".join(part.value if isinstance(part, ast.Constant) else "…" for part in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value.replace("%s", "…")


def test_the_messages_of_the_troubleshooting_page_exist():
    page = (CHECKOUT / "docs" / "troubleshooting.md").read_text(encoding="utf-8")
    quoted, source = re.findall(r"^### `([^`]+)`$", page, re.MULTILINE), "\n".join(messages_in_the_source())
    assert len(quoted) > 10
    assert [message for message in quoted if message not in source] == []


def test_the_files_and_names_in_contributing_exist():
    page = " ".join((CHECKOUT / "CONTRIBUTING.md").read_text(encoding="utf-8").split())
    paths = re.findall(r"`(\w+/[\w/.]+)`", page)
    assert [path for path in paths if not ((SOURCE / path).exists() or (CHECKOUT / path).exists())] == []
    definitions = re.findall(r"`(?:\w+\.)?(\w+)` in `([\w/]+\.py)`", page)
    assert len(definitions) > 10
    for name, path in definitions:
        assert re.search(rf"(class|def) {name}\b|^{name}\b", (SOURCE / path).read_text(encoding="utf-8"), re.MULTILINE)
