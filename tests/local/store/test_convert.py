"""Converting folders: the numbers, the tokenizer, the refusals and the store around them."""

import codecs
import json

import numpy as np
import pytest
from gguf import GGMLQuantizationType, GGUFReader, TokenType
from safetensors.numpy import save_file

from tests.local.store import forward
from tests.local.store.tiny import (
    BYTE_LEVEL,
    CONFIG,
    byte_level_tokenizer,
    sentencepiece_tokenizer,
    write_checkpoint,
    write_json,
)
from tokenwire.core.errors import SetupError
from tokenwire.local.batch import Feed
from tokenwire.local.llama import Context, Model, Vocabulary
from tokenwire.local.store.layout import list_entries
from tokenwire.local.store.obtain import obtain

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPACES_TO_MARKS = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}


@pytest.fixture
def folder(store_home, tmp_path):
    return tmp_path / "tiny"


def metadata(folder):
    return {key: field.contents() for key, field in GGUFReader(obtain(str(folder)).path).fields.items()}


def refusal(folder):
    with pytest.raises(SetupError) as caught:
        obtain(str(folder))
    assert "\n" not in str(caught.value)
    return str(caught.value)


def split_by(pattern):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return {"type": "Sequence", "pretokenizers": [split, BYTE_LEVEL | {"use_regex": False}]}


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({}, id="bf16"),
        pytest.param({"dtype": np.float16, "sharded": True}, id="f16-sharded"),
        pytest.param({"dtype": np.float32, "tie_word_embeddings": True}, id="f32-tied"),
        pytest.param({"attention_bias": True, "mlp_bias": True}, id="biases"),
        pytest.param({"head_dim": 32, "num_key_value_heads": 4}, id="head-dim"),
        pytest.param({"hidden_size": 48, "intermediate_size": 72}, id="odd-rows"),
        pytest.param({"vocab_size": 1100}, id="table-longer-than-a-slice"),
        pytest.param({"rope_scaling": {"type": "linear", "factor": 4}}, id="linear-rope"),
        pytest.param({"rope_scaling": LLAMA3_ROPE, "rope_theta": 500}, id="llama3-rope"),
        pytest.param({"rope_parameters": LLAMA3_ROPE | {"rope_theta": 50}}, id="rope-parameters"),
    ],
)
def test_converted_model_computes_the_checkpoints_logits(folder, changes):
    config, weights = write_checkpoint(folder, **changes)
    tokens = list(range(5, 300, 9))
    model = Model(obtain(str(folder)).path, gpu_layers=0)
    with Context(model, context=256, slots=1, threads=1) as context:
        actual = context.decode([Feed(slot=0, position=0, tokens=tokens, outputs=len(tokens))])[0].copy()
    expected = forward.logits(config, weights, tokens)
    assert np.linalg.norm(actual - expected) / np.linalg.norm(expected) < 0.04


def test_tensor_types(folder):
    write_checkpoint(folder, intermediate_size=72)
    types = {tensor.name: tensor.tensor_type for tensor in GGUFReader(obtain(str(folder)).path).tensors}
    assert types["blk.0.ffn_up.weight"] == GGMLQuantizationType.Q8_0
    assert types["blk.0.ffn_down.weight"] == GGMLQuantizationType.F16
    assert types["output_norm.weight"] == GGMLQuantizationType.F32


@pytest.mark.parametrize(
    ("pre_tokenizer", "splitter"),
    [
        (BYTE_LEVEL, "gpt-2"),
        (
            {
                "type": "Sequence",
                "pretokenizers": [{"type": "Digits", "individual_digits": True}, BYTE_LEVEL],
            },
            "smollm",
        ),
        (split_by(LLAMA3_SPLIT), "dbrx"),
        (split_by(LLAMA3_SPLIT.replace("{1,3}", "")), "qwen2"),
    ],
)
def test_the_pre_tokenizer_is_recognised(folder, pre_tokenizer, splitter):
    write_checkpoint(folder, tokenizer=byte_level_tokenizer(pre_tokenizer))
    assert metadata(folder)["tokenizer.ggml.pre"] == splitter


def test_a_llama3_tokenizer_keeps_its_bos(folder):
    bos, text = {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    framing = {
        "type": "TemplateProcessing",
        "single": [bos, text],
        "pair": [bos, text, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
    }
    tokenizer = byte_level_tokenizer(split_by(LLAMA3_SPLIT), post_processor=framing)
    tokenizer["model"]["ignore_merges"] = True
    write_checkpoint(folder, tokenizer=tokenizer)
    found = metadata(folder)
    assert (found["tokenizer.ggml.pre"], found["tokenizer.ggml.add_bos_token"]) == ("llama-bpe", True)


@pytest.mark.parametrize(
    ("parts", "first", "warns"),
    [
        ({"normalizer": SPACES_TO_MARKS}, "he", False),
        (
            {
                "normalizer": {
                    "type": "Sequence",
                    "normalizers": [{"type": "Prepend", "prepend": "▁"}, SPACES_TO_MARKS],
                }
            },
            "▁",
            False,
        ),
        (
            {
                "pre_tokenizer": {
                    "type": "Metaspace",
                    "replacement": "▁",
                    "prepend_scheme": "first",
                    "split": False,
                }
            },
            "▁",
            True,
        ),
    ],
)
def test_sentencepiece_style_tokenizers(folder, capsys, parts, first, warns):
    tokenizer = sentencepiece_tokenizer(**parts)
    write_checkpoint(folder, tokenizer=tokenizer)
    with Vocabulary(obtain(str(folder)).path) as vocabulary:
        ids = vocabulary.encode("hello theé")
    pieces = [list(tokenizer["model"]["vocab"])[id_] for id_ in ids]
    assert (pieces[0], pieces[-5:]) == (first, ["he", "llo", "▁the", "<0xC3>", "<0xA9>"])
    assert ("leading space" in capsys.readouterr().err) == warns


def test_a_tokenizer_that_llama_cpp_cannot_match_is_refused(folder):
    write_checkpoint(folder, tokenizer=byte_level_tokenizer(normalizer={"type": "Lowercase"}))
    assert "disagree on the text" in refusal(folder)
    assert list_entries() == []


def test_special_tokens_and_padding(folder):
    write_checkpoint(folder)
    write_json(folder / "tokenizer_config.json", {"eos_token": {"content": "<|end|>"}})
    write_json(folder / "generation_config.json", {"eos_token_id": [2, 3]})
    found = metadata(folder)
    assert [found[f"tokenizer.ggml.{name}_token_id"] for name in ("bos", "eos", "eot")] == [1, 3, 2]
    assert found["tokenizer.ggml.add_bos_token"] is False
    types = found["tokenizer.ggml.token_type"]
    assert (types[3], types[4], types[319]) == (TokenType.CONTROL, TokenType.NORMAL, TokenType.UNUSED)


@pytest.mark.parametrize(
    ("generation", "written", "left_out"),
    [
        (
            {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.95, "min_p": 0, "repetition_penalty": 1.1},
            {"temp": 0.6, "top_k": 20, "top_p": 0.95, "min_p": 0.0, "penalty_repeat": 1.1},
            [],
        ),
        ({"temperature": 1, "top_k": 40.0, "top_p": None}, {"temp": 1.0, "top_k": 40}, []),
        ({"do_sample": False, "temperature": 0.7, "top_p": 0.9}, {"temp": 0.0}, []),
        (
            {"temperature": float("nan"), "top_k": 2**31, "top_p": 0, "min_p": True, "penalty_repeat": "1.1"},
            {},
            ["temperature", "top_k", "top_p", "min_p", "penalty_repeat"],
        ),
        ({"temperature": -1, "top_k": 1.5, "top_p": 0.5}, {"top_p": 0.5}, ["temperature", "top_k"]),
        ({}, {}, []),
    ],
)
def test_sampling_settings(folder, capsys, generation, written, left_out):
    write_checkpoint(folder)
    write_json(folder / "generation_config.json", generation)
    prefix = "general.sampling."
    found = {key.removeprefix(prefix): value for key, value in metadata(folder).items() if key.startswith(prefix)}
    assert found == pytest.approx(written)
    assert {key: type(value) for key, value in found.items()} == {key: type(value) for key, value in written.items()}
    notes = capsys.readouterr().err.splitlines()
    assert [line.split()[2] for line in notes if line.startswith("Leaving out")] == left_out


def test_a_folder_is_converted_again_only_when_it_changes(folder):
    write_checkpoint(folder)
    write_json(folder / "tokenizer_config.json", {"chat_template": "old"})
    model = obtain(f"{folder}/")
    written = model.path.stat().st_mtime_ns
    assert model.name == "tiny"
    assert metadata(folder)["tokenizer.chat_template"] == "old"
    assert model.path.stat().st_mtime_ns == written

    write_json(folder / "tokenizer_config.json", {"chat_template": [{"name": "default", "template": "named"}]})
    assert metadata(folder)["tokenizer.chat_template"] == "named"
    (folder / "chat_template.jinja").write_text("file")
    assert metadata(folder)["tokenizer.chat_template"] == "file"
    assert len(list_entries()) == 1


def test_json_with_a_byte_order_mark(folder):
    write_checkpoint(folder, sharded=True)
    for path in folder.glob("*.json"):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes())
    assert metadata(folder)["llama.block_count"] == 2


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"model_type": "t5"}, "Use a GGUF"),
        ({"quantization_config": {"bits": 4}}, "already quantized"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "'yarn'"),
        ({"hidden_act": "gelu"}, "'gelu'"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"num_hidden_layers": 3}, "model.layers.2.input_layernorm.weight is missing"),
        ({"num_hidden_layers": 1}, "does not account for"),
        ({"intermediate_size": 128}, "has the shape"),
        ({"vocab_size": 100}, "more tokens"),
        ({"eos_token_id": None}, "end-of-sequence"),
    ],
)
def test_configs_that_cannot_convert(folder, changes, expected):
    write_checkpoint(folder)
    write_json(folder / "config.json", CONFIG | changes)
    assert expected in refusal(folder)


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_cut_file_is_named(folder, file):
    write_checkpoint(folder)
    (folder / file).write_bytes((folder / file).read_bytes()[:-10])
    assert f"Cannot use {file}" in refusal(folder)


def test_weights_with_nan(folder):
    _, weights = write_checkpoint(folder)
    weights["lm_head.weight"][3, 3] = np.nan
    save_file(weights, folder / "model.safetensors")
    assert "lm_head.weight holds NaN" in refusal(folder)


def test_an_index_cannot_point_outside_its_folder(folder):
    write_checkpoint(folder)
    write_json(folder / "model.safetensors.index.json", {"weight_map": {"a": "../tiny/model.safetensors"}})
    assert "not a safetensors file beside it" in refusal(folder)


def test_a_newer_store_is_refused(folder, store_home):
    write_checkpoint(folder)
    obtain(str(folder))
    marker = store_home / "models" / "store.json"
    assert json.loads(marker.read_text()) == {"version": 1}
    write_json(marker, {"version": 2})
    assert "Upgrade tokenwire" in refusal(folder)


def test_a_store_that_cannot_be_made(folder, store_home):
    write_checkpoint(folder)
    store_home.write_text("a file is in the way")
    assert "TOKENWIRE_HOME" in refusal(folder)
