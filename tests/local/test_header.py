import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenwire.local.header import read_header
from tokenwire.local.preview import Preview, preview


def text(value):
    return struct.pack("<Q", len(value.encode())) + value.encode()


def header(*entries):
    return b"GGUF" + struct.pack("<IQQ", 3, 0, len(entries)) + b"".join(entries)


WHOLE = header(
    text("name") + struct.pack("<I", 8) + text("é"),
    text("tokens") + struct.pack("<IIQ", 9, 8, 2) + text("a") + text("bc"),
    text("count") + struct.pack("<Ii", 5, -7),
    text("causal") + struct.pack("<I?", 7, False),
    text("scores") + struct.pack("<IIQ2f", 9, 6, 2, 1, 2),
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("header") / "m.gguf"

    def run(data):
        path.write_bytes(data)
        return read_header(path)

    return run


def test_it_agrees_with_the_gguf_package(model_path, tmp_path):
    import gguf

    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    numbers = {f"{kind}{bits}": 2 ** (bits - 1) - 1 for kind in ("uint", "int") for bits in (8, 16, 32, 64)}
    expected = numbers | {"int8": -3, "float32": 0.5, "float64": 0.1, "bool": True, "string": "一"}
    for kind, value in expected.items():
        writer.add_array(f"{kind}s", [value] * 3 if kind in ("bool", "string", "float32") else [1, 2])
        getattr(writer, f"add_{kind}")(kind, value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert read_header(tmp_path / "m.gguf") == {"general.architecture": "llama", **expected}
    assert preview(read_header(model_path), None, template_given=False) == Preview(True, False, None)


def test_a_header_that_is_cut_anywhere_gives_nothing(read, tmp_path):
    assert read(WHOLE) == {"name": "é", "count": -7, "causal": False}
    assert not any(read(WHOLE[:length]) for length in range(len(WHOLE)))
    assert read_header(tmp_path / "absent.gguf") == read_header(tmp_path) == {}


@given(st.integers(0, len(WHOLE)), st.binary(min_size=1, max_size=8) | st.sampled_from([b"\xff" * 8, b"\x7f" * 8]))
def test_damage_raises_nothing(read, place, damage):
    found = read(WHOLE[:place] + damage + WHOLE[place + len(damage) :])
    assert all(isinstance(value, str | int | float) for value in found.values())


@pytest.mark.parametrize(
    ("architecture", "keys", "context", "expected"),
    [
        ("bert", {"attention.causal": False}, None, (False, True, 512)),
        ("bert", {"attention.causal": False}, 4096, (False, True, 512)),
        ("bert", {"attention.causal": False}, 64, (False, True, 64)),
        ("bert", {"attention.causal": False, "pooling_type": 4}, None, (False, False, 512, True)),
        ("qwen3", {"pooling_type": 3, "context_length": 32768}, None, (False, True, 8192)),
        ("qwen3", {"pooling_type": 3, "context_length": 32768}, 16384, (False, True, 16384)),
        ("qwen3", {"pooling_type": 0}, 4096, (True, False, 4096)),
        ("qwen3", {"pooling_type": "x", "context_length": "y"}, None, (True, False, None)),
        ("t5encoder", {}, None, (False, True, 512)),
        ("t5", {}, None, (False, False, None)),
        ("dream", {"attention.causal": False}, None, (False, False, None)),
    ],
)
def test_a_preview(architecture, keys, context, expected):
    metadata = {f"{architecture}.{key}": value for key, value in ({"context_length": 512} | keys).items()}
    metadata |= {"general.architecture": architecture, "tokenizer.chat_template": "{{ messages }}"}
    assert preview(metadata, context, template_given=False) == Preview(*expected)


def test_a_model_chats_only_with_a_template():
    base = {"general.architecture": "llama"}
    assert [preview(base, None, template_given=given).chats for given in (False, True)] == [False, True]
    assert preview({}, 64, template_given=True) == Preview(None, False, 64)
