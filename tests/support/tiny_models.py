"""Random-weight models with today's three kinds of cache.

Their answers are noise, but llama.cpp runs them through the real code of each architecture. They borrow the
starter's vocabulary. The template opens a thought that later turns drop, as reasoning models' templates do.
"""

from pathlib import Path

import gguf
import numpy as np

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n\n</think>\n\n{% endif %}"
)
KINDS = {"dense": "qwen3", "window": "gemma3", "hybrid": "qwen35"}
WIDTH, HEAD, HEADS, HIDDEN, LAYERS = 32, 32, 2, 64, 8
random = np.random.default_rng(0)


def matrix(*shape: int) -> np.ndarray:
    return (random.standard_normal(shape) * shape[-1] ** -0.5).astype(np.float32)


def ones(size: int) -> np.ndarray:
    return np.ones(size, np.float32)


def layer(architecture: str, index: int) -> dict[str, np.ndarray]:
    weights = {"attn_norm": ones(WIDTH), "ffn_down": matrix(WIDTH, HIDDEN)}
    weights |= {"ffn_gate": matrix(HIDDEN, WIDTH), "ffn_up": matrix(HIDDEN, WIDTH)}
    norms = {"qwen35": ["post_attention_norm"], "gemma3": ["ffn_norm", "post_attention_norm", "post_ffw_norm"]}
    weights |= {name: ones(WIDTH) for name in norms.get(architecture, ["ffn_norm"])}
    others = {}
    if architecture == "qwen35" and index % 4 != 3:
        weights |= {"attn_qkv": matrix(96, WIDTH), "attn_gate": matrix(32, WIDTH), "ssm_conv1d": matrix(96, 4)}
        weights |= {"ssm_beta": matrix(2, WIDTH), "ssm_alpha": matrix(2, WIDTH)}
        weights |= {"ssm_norm": ones(16), "ssm_out": matrix(WIDTH, 32)}
        others = {"ssm_dt.bias": ones(2), "ssm_a": ones(2) * -0.01}
    else:
        gated = 2 if architecture == "qwen35" else 1
        weights |= {"attn_q": matrix(HEADS * HEAD * gated, WIDTH), "attn_output": matrix(WIDTH, HEADS * HEAD)}
        weights |= {"attn_k": matrix(HEAD, WIDTH), "attn_v": matrix(HEAD, WIDTH)}
        weights |= {"attn_q_norm": ones(HEAD), "attn_k_norm": ones(HEAD)}
    named = {f"{name}.weight": tensor for name, tensor in weights.items()} | others
    return {f"blk.{index}.{name}": tensor for name, tensor in named.items()}


def build(path: Path, architecture: str, starter: gguf.GGUFReader, top_k: int | None = None) -> None:
    writer = gguf.GGUFWriter(path, architecture)
    for key, field in starter.fields.items():
        if key.startswith("tokenizer.ggml"):
            element = field.types[-1] if field.types[0] == gguf.GGUFValueType.ARRAY else None
            writer.add_key_value(key, field.contents(), field.types[0], element)
    writer.add_chat_template(TEMPLATE)
    writer.add_context_length(131072)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(1)
    writer.add_key_length(HEAD)
    writer.add_value_length(HEAD)
    writer.add_layer_norm_rms_eps(1e-6)
    if top_k:
        writer.add_int32("general.sampling.top_k", top_k)
    if architecture == "gemma3":
        writer.add_sliding_window(128)
    if architecture == "qwen3vl":
        writer.add_rope_dimension_sections([6, 5, 5, 0])
    if architecture == "qwen35":
        writer.add_rope_dimension_count(16)
        writer.add_rope_dimension_sections([3, 3, 2, 0])
        writer.add_ssm_conv_kernel(4)
        writer.add_ssm_inner_size(32)
        writer.add_ssm_state_size(16)
        writer.add_ssm_time_step_rank(2)
        writer.add_ssm_group_count(2)
    size = len(starter.fields["tokenizer.ggml.tokens"].data)
    tensors = {f"{name}.weight": (matrix(size, WIDTH) * 3).astype(np.float16) for name in ("token_embd", "output")}
    tensors["output_norm.weight"] = ones(WIDTH)
    for index in range(LAYERS):
        tensors |= layer(architecture, index)
    write(writer, tensors)


def write(writer: gguf.GGUFWriter, tensors: dict[str, np.ndarray]) -> None:
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def build_all(starter_path: Path, folder: Path) -> dict[str, Path]:
    """One model of each kind, and `greedy`, whose makers' settings leave only the likeliest token."""
    starter = gguf.GGUFReader(starter_path)
    for kind, architecture in KINDS.items():
        build(folder / f"{kind}.gguf", architecture, starter)
    build(folder / "greedy.gguf", "qwen3", starter, top_k=1)
    return {path.stem: path for path in folder.glob("*.gguf")}
