"""The reference pages name what the code has."""

import os
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

import tokenwire
from scripts import options_doc, rules_doc
from tokenwire.config.read import read_config
from tokenwire.config.schema import Config, UpstreamModel
from tokenwire.factory.build import build_hosted
from tokenwire.markup.families import FAMILIES
from tokenwire.server import service

CHECKOUT = Path(__file__).parents[2]


def page(name):
    return (CHECKOUT / "docs" / name).read_text(encoding="utf-8")


def section(name, heading):
    return page(name).split(f"# {heading}\n")[1].split("\n#")[0]


@pytest.mark.parametrize("script", [options_doc, rules_doc], ids=lambda script: script.PAGE.name)
def test_a_generated_page_is_current(script):
    assert script.PAGE.read_text(encoding="utf-8") == script.render(), "run `make docs`"


class WithAnUndescribedKey(msgspec.Struct):
    port: int = 0
    colour: str = "red"


def test_a_config_key_that_nothing_describes_stops_the_generator():
    with pytest.raises(ValueError, match="colour needs a docstring"):
        options_doc.keys_section(WithAnUndescribedKey, "serve")


def test_the_table_of_routes_is_the_routers(monkeypatch):
    routes, router = [], service.Router
    monkeypatch.setattr(service, "Router", lambda given, *rest: routes.extend(given) or router(given, *rest))
    build_hosted(Config(models={"m": UpstreamModel(url="http://127.0.0.1:1")}))
    served = {
        (route.method or "ANY", re.sub(r"^/page/.+\.\w+$", "/page/{file}", route.path.replace(":path}", "}")))
        for route in routes
    }
    assert set(re.findall(r"`([A-Z]+) (/[^`]*)`", section("api.md", "Routes"))) == served


def test_every_environment_variable_is_listed():
    source = "".join(path.read_text(encoding="utf-8") for path in (CHECKOUT / "src").rglob("*.py"))
    listed = re.findall(r"TOKENWIRE_\w+", section("options.md", "Environment variables"))
    assert set(listed) == set(re.findall(r"\bTOKENWIRE_\w+", source))


def test_every_model_family_is_listed():
    cells = re.findall(r"^\| (.*?) \|", section("tools.md", "Model families"), re.MULTILINE)[1:]
    assert set(re.findall("`(.*?)`", "".join(cells))) == set(FAMILIES)


def test_every_public_name_is_documented():
    words = set(re.findall(r"\w+", "".join(map(page, ["check.md", "proxy.md", "deploy.md", "recording.md"]))))
    assert set(tokenwire._HOMES) - words == set()


def test_the_example_config_is_valid(tmp_path):
    example, continuing = re.findall(r"```toml\n(.*?)```", page("serving.md"), re.DOTALL)
    (tmp_path / "tokenwire.toml").write_text(example + continuing.removeprefix("[aliases]"))
    config = read_config(tmp_path / "tokenwire.toml")
    assert config.aliases == {"gpt-4": ["large", "small"], "sturdy": ["large", "small"]}
    assert config.continuing == ["sturdy"]


def test_the_line_for_bash_completes_an_option():
    (line,) = re.findall(r"^.*bash_source.*$", page("install.md"), re.MULTILINE)
    typed = "COMP_WORDS=(tokenwire serve --cache-d) COMP_CWORD=2; _tokenwire_completion tokenwire; echo $COMPREPLY"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = subprocess.run(["bash", "-c", f"{line}; {typed}"], env={**os.environ, "PATH": path}, capture_output=True)
    assert shell.stdout == b"--cache-disk\n"
