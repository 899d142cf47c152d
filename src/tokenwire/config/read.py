"""From a TOML file to a `Config`. A mistake names its key, and the nearest valid one."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

import msgspec
from msgspec.structs import fields, replace

from tokenwire.config.schema import VERSION, Alias, Config, LocalModel, Server, UpstreamModel, Written
from tokenwire.config.values import listed, nearest
from tokenwire.core.errors import SetupError
from tokenwire.dialects.defaults import Defaults

MAX_BYTES = 2**20

S = TypeVar("S", bound=msgspec.Struct)
Table = dict[str, Any]

_TOP = ("version", "server", "models", "aliases")
_MODEL_KEYS = (*LocalModel.__struct_fields__, *UpstreamModel.__struct_fields__)
# What other servers call the same things, and keys that belong in another table.
_ADVICE = {
    "api_key": "Keys stay out of this file: name the environment variable that holds it, with 'api_key_env'.",
    **dict.fromkeys(("base_url", "api_base", "upstream"), "Did you mean 'url'?"),
    **dict.fromkeys(("path", "file", "repo"), "Did you mean 'source'?"),
    **dict.fromkeys(("projector", "no_mmproj", "vision"), "Did you mean 'mmproj'? It takes a file, or false."),
    **dict.fromkeys(("n_ctx", "num_ctx", "ctx_size"), "Did you mean 'context'?"),
    **dict.fromkeys(("alias", "aliases", "fallbacks"), 'Aliases have a table of their own: [aliases] gpt-4 = "NAME".'),
    "continuation": 'It belongs to an alias: [aliases] gpt-4 = { models = ["A", "B"], continuation = true }.',
    **dict.fromkeys(Defaults.__struct_fields__, "It belongs in a model's defaults: [models.NAME.defaults]."),
    **dict.fromkeys(Server.__struct_fields__, "It belongs in [server]."),
    **dict.fromkeys(("upstreams", "providers"), "An upstream is a model with a 'url': [models.NAME]."),
}


def read_config(path: Path) -> Config:
    """Read a config file. Relative paths in it start from its folder."""
    try:
        return _config(_load(path), path.absolute().parent)
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None


def with_flags(settings: S, flags: Table) -> S:
    """Override settings with those flags that are keys of theirs. Each is parsed as its key would be."""
    given = (field for field in fields(settings) if field.name in flags)
    parsed = {each.name: _value(flags[each.name], each.type, "--" + each.name.replace("_", "-")) for each in given}
    return replace(settings, **parsed)


def dotted(*keys: str) -> str:
    """Spell a nested key as the file would."""
    return ".".join(key if re.fullmatch(r"[\w-]+", key, re.ASCII) else json.dumps(key) for key in keys)


def _load(path: Path) -> Table:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise SetupError("it is larger than 1 MiB, so it is no config.")
        # Notepad writes a byte order mark, and PowerShell writes UTF-16.
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise SetupError(f"{error.strerror}.") from None
    except UnicodeDecodeError:
        raise SetupError("it is not UTF-8 text. Save it as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise SetupError("it is nested too deeply.") from None
    except ValueError as error:
        raise SetupError(f"it is not valid TOML: {error}.{_syntax_hint(str(error), text)}") from None


def _syntax_hint(error: str, text: str) -> str:
    if re.search("Unescaped|hex value", error):
        return " Put a Windows path in single quotes."
    # Curly quotes and no-break spaces come with text from a web page, and look right.
    place = re.search(r"line (\d+), column (\d+)", error)
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if found.isascii():
        return ""
    return f" The character there is U+{ord(found):04X} {unicodedata.name(found, '')}: type a plain one."


def _config(document: Table, folder: Path) -> Config:
    if (version := document.get("version", VERSION)) not in (VERSION, str(VERSION)):
        raise SetupError(f"version: this tokenwire reads version {VERSION}, and the file has {version!r}.")
    _refuse_unknown(document, _TOP)
    server = _typed(_table(document.get("server", {}), "server"), Server, "server")
    server = replace(server, record=server.record and str(folder / Path(server.record).expanduser()))
    models: dict[str, LocalModel | UpstreamModel] = {}
    for name, table in _named_models(_table(document.get("models", {}), "models")):
        if name in models or not name.strip():
            raise SetupError(f"{dotted('models', name)}: each model needs a name of its own.")
        models[name] = _model(name, table, folder)
    if not models:
        raise SetupError("it names no model. Add a table [models.NAME] with a 'source' or a 'url'.")
    aliases = _aliases(document.get("aliases", {}), models)
    lists = {name: alias.models for name, alias in aliases.items()}
    continuing = [name for name, alias in aliases.items() if alias.continuation]
    return Config(server=server, models=models, aliases=lists, continuing=continuing)


def _table(value: Any, *where: str) -> Table:
    if not isinstance(value, dict):
        raise SetupError(f"{dotted(*where)} must be a table, under one heading in single brackets.")
    return value


def _named_models(tables: Table, prefix: str = "") -> Iterator[tuple[str, Table]]:
    """TOML reads [models.qwen2.5] as a table inside another, and people mean one name."""
    for key, value in tables.items():
        table = {"source": value} if isinstance(value, str) and key not in _MODEL_KEYS else value
        table = _table(table, "models", prefix + key)
        inner = {name: part for name, part in table.items() if isinstance(part, dict) and _is_name(name, part)}
        if len(inner) < len(table) or not table:
            yield prefix + key, {name: part for name, part in table.items() if name not in inner}
        yield from _named_models(inner, f"{prefix}{key}.")


def _is_name(key: str, table: Table) -> bool:
    holds_a_model = "source" in table or "url" in table or any(isinstance(part, dict) for part in table.values())
    return holds_a_model or key[:1].isdigit()


def _model(name: str, table: Table, folder: Path) -> LocalModel | UpstreamModel:
    where = ("models", name)
    _refuse_unknown(table, _MODEL_KEYS, *where)
    if "source" in table and "url" in table:
        raise SetupError(f"{dotted(*where)} has both 'source', for a local model, and 'url', for an upstream.")
    if "source" not in table and "url" not in table:
        raise SetupError(f"{dotted(*where)} needs 'source', for a local model, or 'url', for an upstream.")
    shape, kind = (UpstreamModel, "an upstream") if "url" in table else (LocalModel, "a local model")
    for key in table.keys() - shape.__struct_fields__:
        raise SetupError(f"{dotted(*where, key)}: {kind} has no such key. {nearest(key, shape.__struct_fields__)}")
    defaults = _typed(_table(table.get("defaults", {}), *where, "defaults"), Defaults, *where, "defaults")
    if shape is UpstreamModel:
        return _typed({**table, "defaults": defaults}, UpstreamModel, *where)
    model = _typed({**table, "defaults": defaults}, LocalModel, *where)
    return replace(
        model,
        source=_source(model.source, folder),
        mmproj=str(folder / Path(model.mmproj).expanduser()) if isinstance(model.mmproj, str) else model.mmproj,
        draft=model.draft and _source(model.draft, folder),
        chat_template=model.chat_template and str(folder / Path(model.chat_template).expanduser()),
    )


def _source(given: str, folder: Path) -> str:
    """A model's name as it is, or its path from the config's folder."""
    # `owner/repo` is a path only if it is there. The working directory has no say in either case.
    is_path = (folder / given).exists() or (Path(given).exists() and not Path(given).is_absolute())
    return str(folder / given) if is_path else given


def _aliases(given: Any, models: Table, prefix: str = "") -> dict[str, Alias]:
    aliases: dict[str, Alias] = {}
    for key, value in _table(given, "aliases").items():
        name = prefix + key
        # Only a true or false tells an alias's table from a name with a dot, which may well end in `.models`.
        if isinstance(value, dict) and bool not in map(type, value.values()):
            aliases |= _aliases(value, models, f"{name}.")  # gpt-4.1, without quotes
        else:
            table = value if isinstance(value, dict) else {"models": value, "continuation": False}
            aliases[name] = _alias(name, table, models)
    return aliases


def _alias(name: str, table: Table, models: Table) -> Alias:
    where, names = dotted("aliases", name), table.get("models")
    if name in models:
        raise SetupError(f"{where}: a model has that name already.")
    _refuse_unknown(table, Alias.__struct_fields__, "aliases", name)
    if not (names and isinstance(names, str | list) and all(isinstance(each, str) for each in names)):
        forms = "a model's name, a list of names to try in turn, or a table with 'models' and 'continuation'"
        raise SetupError(f"{where} must be {forms}.")
    for target in listed(names):
        if target not in models:
            raise SetupError(f"{where}: there is no model {target!r}. {nearest(target, models)}")
    return _typed({**table, "models": list(dict.fromkeys(listed(names)))}, Alias, "aliases", name)


def _refuse_unknown(table: Table, valid: tuple[str, ...], *where: str) -> None:
    for key in table:
        if key not in valid:
            raise SetupError(f"unknown key {dotted(*where, key)}. {_ADVICE.get(key) or nearest(key, valid)}")


def _typed(table: Table, shape: type[S], *where: str) -> S:
    _refuse_unknown(table, shape.__struct_fields__, *where)
    values = {}
    for field in fields(shape):
        if field.name in table:
            values[field.name] = _value(table[field.name], field.type, dotted(*where, field.name))
    return shape(**values)


def _value(value: Any, kind: Any, where: str) -> Any:
    for mark in get_args(kind):
        if isinstance(mark, Written):
            return mark.parse(_value(value, mark.form, where), where)
    try:
        # Not strict, so that port = "8080" is the number that it plainly means.
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        words = [word for each in get_args(kind) for word in get_args(each) or [each] if isinstance(word, str)]
        hint = f" {nearest(value, words)}" if words and isinstance(value, str) else ""
        raise SetupError(f"{where}: {str(error).replace(' | null', '')}.{hint}") from None
