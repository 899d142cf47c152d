"""Tiny llama checkpoints with random weights."""

import json

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

CONFIG = {
    "model_type": "llama",
    "vocab_size": 320,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
SPECIAL = ["<unk>", "<s>", "</s>", "<|end|>"]
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
MERGES = ["h e", "_ t", "_t he", "l l", "ll o", "1 2", "12 3", "4 4", "44 44", "_ 1", "_ _", "' T"]


def _tokenizer(alphabet, space, **parts):
    merges = [merge.replace("_", space).split() for merge in MERGES]
    tokens = [*SPECIAL, *alphabet, *map("".join, merges)]
    flags = {"special": True, "single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    return {
        "version": "1.0",
        "added_tokens": [{"id": id_, "content": text, **flags} for id_, text in enumerate(SPECIAL)],
        "model": {"type": "BPE", "vocab": {text: id_ for id_, text in enumerate(tokens)}, "merges": merges},
        **parts,
    }


def byte_level_tokenizer(pre_tokenizer=BYTE_LEVEL, **parts):
    alphabet = map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])
    return _tokenizer(alphabet, "Ġ", pre_tokenizer=pre_tokenizer, decoder=BYTE_LEVEL, **parts)


def sentencepiece_tokenizer(**parts):
    alphabet = [*(f"<0x{byte:02X}>" for byte in range(256)), *"▁hetlo1234'T"]
    tokenizer = _tokenizer(alphabet, "▁", **parts)
    tokenizer["model"] |= {"byte_fallback": True, "unk_token": "<unk>"}
    return tokenizer


def random_weights(config, dtype):
    hidden, inner, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    head = config.get("head_dim", hidden // heads)
    queries, keys = heads * head, config["num_key_value_heads"] * head
    shapes = {"model.embed_tokens.weight": (config["vocab_size"], hidden), "model.norm.weight": (hidden,)}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = (config["vocab_size"], hidden)
    for layer in range(config["num_hidden_layers"]):
        for name, shape in {
            "input_layernorm": (hidden,),
            "post_attention_layernorm": (hidden,),
            "self_attn.q_proj": (queries, hidden),
            "self_attn.k_proj": (keys, hidden),
            "self_attn.v_proj": (keys, hidden),
            "self_attn.o_proj": (hidden, queries),
            "mlp.gate_proj": (inner, hidden),
            "mlp.up_proj": (inner, hidden),
            "mlp.down_proj": (hidden, inner),
        }.items():
            shapes[f"model.layers.{layer}.{name}.weight"] = shape
            if len(shape) == 2 and config.get("mlp_bias" if "mlp" in name else "attention_bias"):
                shapes[f"model.layers.{layer}.{name}.bias"] = shape[:1]
    random = np.random.default_rng(0)
    return {name: random.normal("norm" in name, 0.125, shape).astype(dtype) for name, shape in shapes.items()}


def write_json(path, value):
    path.write_text(json.dumps(value), encoding="utf-8")


def write_checkpoint(folder, *, tokenizer=None, dtype=ml_dtypes.bfloat16, sharded=False, **changes):
    """Returns the config and the weights."""
    folder.mkdir(exist_ok=True)
    config = CONFIG | changes
    weights = random_weights(config, dtype)
    write_json(folder / "config.json", config)
    write_json(folder / "tokenizer.json", tokenizer or byte_level_tokenizer())
    files = {
        name: f"model-0000{index % 2 + 1}-of-00002.safetensors" if sharded else "model.safetensors"
        for index, name in enumerate(weights)
    }
    for file in set(files.values()):
        save_file({name: weights[name] for name in weights if files[name] == file}, folder / file)
    if sharded:
        write_json(folder / "model.safetensors.index.json", {"weight_map": files})
    return config, weights
