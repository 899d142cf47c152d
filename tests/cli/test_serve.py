import socket

import gguf
import pytest
from gguf.scripts.gguf_new_metadata import MetadataDetails, copy_with_new_metadata

from tests.support.api import CHAT, ask, complete, content, refusal, whole
from tests.support.process import STARTER, running, tokenwire


def one_line(*arguments):
    result = tokenwire("serve", "--port", 0, *arguments)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line


def test_a_missing_model(tmp_path):
    assert "absent.gguf" in one_line(tmp_path / "absent.gguf")


@pytest.mark.parametrize("keep", [100, 5_000_000])
def test_a_truncated_model(model_path, tmp_path, keep):
    with model_path.open("rb") as model:
        (tmp_path / "cut.gguf").write_bytes(model.read(keep))
    assert "cut.gguf" in one_line(tmp_path / "cut.gguf")


def test_a_busy_port(model_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in one_line(STARTER, "--port", taken.getsockname()[1])


def test_too_little_memory(model_path):
    assert "Not enough memory" in one_line(STARTER, "--context", 2**24, "--parallel", 64)


def test_a_broken_template(model_path, tmp_path):
    (tmp_path / "t.jinja").write_text("{% for m in messages %}")
    assert "broken at line 1" in one_line(STARTER, "--parallel", 1, "--chat-template", tmp_path / "t.jinja")


def test_a_file_is_known_by_its_stem_and_an_answer_ends_where_the_context_does(model_path, tmp_path):
    (tmp_path / "tiny.gguf").symlink_to(model_path)
    with running("serve", tmp_path / "tiny.gguf", "--context", 64, "--threads", 1) as server:
        answer = whole(server, ask(model="tiny", max_tokens=1000, ignore_eos=True))
        assert (answer["model"], answer["usage"]["total_tokens"]) == ("tiny", 64)
        assert answer["choices"][0]["finish_reason"] == "length"
        banner = server.banner()
    assert "64 tokens per request" in banner
    assert f"curl -N {server.url}/chat/completions" in banner


def test_a_template_override_with_its_own_end_marker(model_path, tmp_path):
    source = (
        "{% for m in messages %}\n{{ raise_exception('no secrets') if 'secret' in m.content }}"
        "{{ m.role }}: {{ m.content }}<END>\n{% endfor %}\n{{ 'assistant:' if add_generation_prompt }}"
    )
    (tmp_path / "t.jinja").write_text(source, encoding="utf-8-sig", newline="\r\n")
    with running("serve", STARTER, "--context", 256, "--chat-template", tmp_path / "t.jinja") as server:
        turn = [{"role": "user", "content": "ping"}, {"role": "assistant", "content": "pong"}]
        assert content(server, ask(messages=turn * 4 + turn[:1])).strip() == "pong"
        assert "no secrets" in refusal(server.http.post(CHAT, json=ask("a secret")))["message"]


def test_suffix_on_a_model_with_infill_tokens(model_path, vocabulary, tmp_path):
    # The starter model has none, so a copy declares three of its spare control tokens to be them.
    reader, path = gguf.GGUFReader(model_path), tmp_path / "infill.gguf"
    declared = {
        f"tokenizer.ggml.fim_{name}_token_id": MetadataDetails(gguf.GGUFValueType.UINT32, token)
        for name, token in {"pre": 5, "suf": 6, "mid": 7}.items()
    }
    copy_with_new_metadata(reader, gguf.GGUFWriter(path, "llama"), declared, [])
    with running("serve", path, "--context", 256) as server:
        infilled = whole(server, complete("def f(", suffix="return x", model="infill"))
        spelt_out = [5, *vocabulary.encode("def f("), 6, *vocabulary.encode("return x"), 7]
        assert infilled["usage"]["prompt_tokens"] == len(spelt_out)
        assert infilled["choices"] == whole(server, complete(spelt_out, model="infill"))["choices"]
