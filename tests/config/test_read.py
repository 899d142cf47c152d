import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenwire
from tokenwire.config import values
from tokenwire.config.read import read_config, with_flags
from tokenwire.config.schema import LocalModel, Server, UpstreamModel
from tokenwire.core.errors import SetupError
from tokenwire.dialects.defaults import Defaults

CLEAN = (
    """\
version = 1
[server]
port = 9000
[models.small]
source = "owner/repo"  # für alle
[models.small.defaults]
stop = """
    + '"""a\nb"""'
    + """
[models."qwen2.5"]
url = "http://127.0.0.1:1/v1"
[aliases]
"gpt-4.1" = ["qwen2.5", "small"]
"""
)
UPSTREAM = '[models.a]\nurl = "http://127.0.0.1:1"\n'


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "tokenwire.toml"

    def read(text, reader=read_config):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return reader(path)

    return read


def test_a_version_1_config_reads_whole(read):
    config = read(CLEAN)
    assert config.server == Server(port=9000)
    assert config.models == {
        "small": LocalModel(source="owner/repo", defaults=Defaults(stop="a\nb")),
        "qwen2.5": UpstreamModel(url="http://127.0.0.1:1/v1"),
    }
    assert config.aliases == {"gpt-4.1": ["qwen2.5", "small"]}


def test_an_alias_whose_name_ends_in_models_is_no_table(read):
    assert read(UPSTREAM + '[aliases]\nmy.models = ["a"]').aliases == {"my.models": ["a"]}


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace('."qwen2.5"', ".qwen2.5").replace('"gpt-4.1"', "gpt-4.1"),
        CLEAN.replace("9000", '"9000"'),
        CLEAN.removeprefix("version = 1\n"),
    ],
    ids=["Notepad", "PowerShell", "dots without quotes", "a number in quotes", "no version"],
)
def test_a_config_as_people_save_it_is_the_same(read, typed):
    assert read(typed) == read(CLEAN)


@pytest.mark.parametrize(
    ("keys", "in_url", "apis"),
    [
        ("", None, ["chat"]),
        ("", "messages", ["messages"]),
        ("native = []", None, ["chat"]),
        ('native = "messages"', None, ["chat", "messages"]),
        ('speaks = "responses"\nnative = ["messages", "responses"]', None, ["responses", "messages"]),
        ('speaks = "chat"', "messages", ["chat"]),
        ('speaks = " Messages,  CHAT, "', None, ["messages", "chat"]),
        ('speaks = ["/v1/chat/completions responses", "chat"]', None, ["chat", "responses"]),
    ],
)
def test_an_upstreams_apis_as_people_list_them(read, keys, in_url, apis):
    assert read(UPSTREAM + keys).models["a"].apis(in_url) == apis


def test_values_are_seconds_bytes_and_lists_once_they_are_read(read):
    config = read(f'[server]\nmemory = "2GiB"\nidle = "15m"\ncors = "HTTP://A.test"\n{UPSTREAM}native = "messages"')
    assert config.server == Server(memory=2**31, idle=900.0, cors=["http://a.test"])
    assert config.models["a"].native == ["messages"]
    assert with_flags(config.server, {"drain": "2m", "threads": 1}).drain == 120
    with pytest.raises(SetupError, match="--drain: 'soon' is no duration"):
        with_flags(config.server, {"drain": "soon"})


def test_paths_start_from_the_configs_folder(tmp_path):
    (tmp_path / "m.gguf").touch()
    (tmp_path / "c.toml").write_text('[models.m]\nsource = "m.gguf"\nchat_template = "t.jinja"')
    model = read_config(tmp_path / "c.toml").models["m"]
    assert (model.source, model.chat_template) == (str(tmp_path / "m.gguf"), str(tmp_path / "t.jinja"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[sever]", "unknown key sever. Did you mean 'server'?"),
        ("[server]\nprot = 1\n" + UPSTREAM, "unknown key server.prot. Did you mean 'port'?"),
        ("port = 1\n" + UPSTREAM, "unknown key port. It belongs in [server]."),
        ('[models.a]\nsorce = "x"', "unknown key models.a.sorce. Did you mean 'source'?"),
        (UPSTREAM + "[models.a.default]\nseed = 1", "unknown key models.a.default. Did you mean 'defaults'?"),
        (UPSTREAM + "defaults.temprature = 1", "models.a.defaults.temprature. Did you mean 'temperature'?"),
        (UPSTREAM + "temperature = 1", "models.a.temperature. It belongs in a model's defaults"),
        (UPSTREAM + "defaults.temperature = 3", "models.a.defaults.temperature: Expected `float` <= 2.0"),
        (UPSTREAM + 'defaults.reasoning_effort = "hihg"', "Did you mean 'high'?"),
        (UPSTREAM + "context = 512", "models.a.context: an upstream has no such key"),
        (UPSTREAM + 'source = "x"', "models.a has both"),
        ("[models.a]\ncontext = 512", "models.a needs 'source'"),
        ('[[models]]\nname = "a"', "models must be a table"),
        (UPSTREAM + '[aliases]\nb = "A"', "aliases.b: there is no model 'A'. Did you mean 'a'?"),
        (UPSTREAM + '[aliases]\na = "a"', "aliases.a: a model has that name"),
        (UPSTREAM + "[aliases]\nb = []", "aliases.b must be"),
        (UPSTREAM + "[aliases.b]\ncontinuation = true", "aliases.b must be"),
        (UPSTREAM + '[aliases.b]\nmodels = "a"\ncontinue = true', "aliases.b.continue. Did you mean 'continuation'?"),
        (UPSTREAM + '[aliases.b]\nmodels = "a"\ncontinuation = true', "no model after the first is known to continue"),
        (UPSTREAM + "continuation = true", "models.a.continuation. It belongs to an alias"),
        (UPSTREAM + 'speaks = "responses"\nprefill = true', "models.a.prefill: it speaks only Responses"),
        (UPSTREAM + 'timeout = "soon"', "models.a.timeout: 'soon' is no duration"),
        (UPSTREAM + 'api_key_env = "NO_SUCH_KEY"', "models.a.api_key_env: the environment has no variable NO_SUCH_KEY"),
        ('[models.a]\nurl = "ftp://x"', "models.a.url: Cannot use that URL"),
        ('[models.a]\nsource = "x"\ntool_format = "hermis"', "models.a.tool_format: there is no 'hermis'. Did you"),
        ('[models.a]\nsource = "nowhere.gguf"', "models.a.source: No such file"),
        ('[server]\nmemory = 12\n[models.a]\nsource = "x"', "memory: 12 is no size"),
        (UPSTREAM + 'native = "respones"', "models.a.native: there is no API 'respones'. Did you mean 'responses'?"),
        (UPSTREAM + 'speaks = "chat, grpc"', "models.a.speaks: there is no API 'grpc'. Valid here: chat, responses,"),
        (UPSTREAM + "speaks = []", "models.a.speaks names no API"),
        (UPSTREAM + "timeout = 0", "models.a.timeout must be more than 0"),
        ('[server]\ncors = "app.example"\n' + UPSTREAM, "server.cors: 'app.example' is no origin"),
        ('[server]\nidle = "soon"\n' + UPSTREAM, "idle: 'soon'"),
        ('[server]\nhost = "0.0.0.0"\n' + UPSTREAM, "--no-auth"),
        ('[models.a]\nsource = "C:\\models\\a.gguf"', "single quotes"),
        ("[models.a]\nsource = \u201cx\u201d", "U+201C LEFT DOUBLE QUOTATION MARK"),
        ('[models.a]\r\nsource =\u00a0"x"', "U+00A0 NO-BREAK SPACE"),
        ("version = 2\n" + UPSTREAM, "reads version 1, and the file has 2"),
        ("", "it names no model"),
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("#" * 2**21, "larger than 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_names_its_key(read, text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(text, tokenwire.create_app)


@pytest.mark.parametrize("key", ["api_key", "api_key_env"])
def test_a_key_in_the_file_is_refused_and_not_repeated(read, key):
    with pytest.raises(ValueError, match="environment variable") as refused:
        read(f'{UPSTREAM}{key} = "sk-secret"', tokenwire.create_app)
    assert "sk-secret" not in str(refused.value)


def test_amounts_and_origins():
    assert [values.size(each, "") for each in ("1.5 GiB", "800MB", "2g", 2**20)] == [3 * 2**29, 8e8, 2**31, 2**20]
    assert [values.seconds(each, "") for each in ("90s", "15 min", "2h", 0.5, "0")] == [90, 900, 7200, 0.5, 0]
    assert values.origin("HTTPS://App.example:443/", "") == "https://app.example"
    for typed in ("app.example", "https://app.example/chat", "https://*.example"):
        with pytest.raises(SetupError, match="no origin"):
            values.origin(typed, "")


names = st.sampled_from(["models", "server", "aliases", "a", "5", "source", "url", "defaults", "stop", "port", '""'])
literals = st.sampled_from(['"a"', '""', "1", "-1", "nan", "true", "[]", '["a"]', "[1]", "{}", "[{}]", "2026-01-01"])


@given(st.lists(st.tuples(st.lists(names, min_size=1, max_size=4), literals), max_size=5))
def test_any_document_is_a_config_or_a_message(read, entries):
    with suppress(SetupError):
        config = read("\n".join(f"{'.'.join(keys)} = {value}" for keys, value in entries))
        assert config.models
        assert all(target in config.models for targets in config.aliases.values() for target in targets)
