"""The llama architecture: its config, and its tensors under llama.cpp's names."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec
import numpy as np
from gguf import GGUFWriter, RopeScalingType
from numpy.typing import NDArray

from tokenwire.local.store.convert.architecture import Count, Positive, TensorRule
from tokenwire.local.store.convert.checkpoint import Checkpoint


class _Rope(msgspec.Struct):
    rope_type: str | None = None
    type: str | None = None
    rope_theta: Positive | None = None
    factor: Positive = 1.0
    low_freq_factor: Positive = 1.0
    high_freq_factor: Positive = 4.0
    original_max_position_embeddings: Count | None = None
    partial_rotary_factor: float | None = None

    @property
    def kind(self) -> str:
        return self.rope_type or self.type or "default"


class LlamaConfig(msgspec.Struct):
    vocab_size: Count
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Count
    num_attention_heads: Count
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    max_position_embeddings: Count = 2048
    rms_norm_eps: Positive = 1e-6
    hidden_act: str = "silu"
    attention_bias: bool = False
    mlp_bias: bool = False
    tie_word_embeddings: bool = False
    partial_rotary_factor: float | None = None
    # transformers 5 replaced the first two with the third.
    rope_theta: Positive | None = None
    rope_scaling: _Rope | None = None
    rope_parameters: _Rope | None = None


class Llama:
    gguf_name = "llama"
    tensor_prefix = "model"

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._config = config = self.read_config(checkpoint)
        self.vocab_size = config.vocab_size
        self._kv_heads = config.num_key_value_heads or config.num_attention_heads
        self._head_size = config.head_dim or config.hidden_size // config.num_attention_heads
        parameters = config.rope_parameters or _Rope()
        self._rope = rope = config.rope_scaling or parameters
        self._rope_base = rope.rope_theta or parameters.rope_theta or config.rope_theta or 10_000.0

        if config.hidden_act not in ("silu", "swish"):
            raise checkpoint.unsupported(f"its activation is {config.hidden_act!r}, not silu")
        if rope.kind not in ("default", "linear", "llama3"):
            raise checkpoint.unsupported(f"its rope scaling is {rope.kind!r}, not linear or llama3")
        if {config.partial_rotary_factor, rope.partial_rotary_factor} - {None, 1.0}:
            raise checkpoint.unsupported("it rotates only a part of each attention head")
        if config.num_attention_heads % self._kv_heads or self._head_size % 2:
            raise checkpoint.damaged("config.json", "the attention heads' counts and size do not fit")
        if rope.kind == "llama3" and rope.high_freq_factor < rope.low_freq_factor:
            raise checkpoint.damaged("config.json", "high_freq_factor is below low_freq_factor")

    @staticmethod
    def read_config(checkpoint: Checkpoint) -> LlamaConfig:
        return checkpoint.json("config.json", LlamaConfig)

    def write_metadata(self, writer: GGUFWriter) -> None:
        config = self._config
        writer.add_vocab_size(config.vocab_size)
        writer.add_context_length(config.max_position_embeddings)
        writer.add_embedding_length(config.hidden_size)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_block_count(config.num_hidden_layers)
        writer.add_head_count(config.num_attention_heads)
        writer.add_head_count_kv(self._kv_heads)
        writer.add_key_length(self._head_size)
        writer.add_value_length(self._head_size)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_rope_dimension_count(self._head_size)
        writer.add_rope_freq_base(self._rope_base)
        if self._rope.kind == "linear":
            writer.add_rope_scaling_type(RopeScalingType.LINEAR)
            writer.add_rope_scaling_factor(self._rope.factor)

    def tensor_rules(self) -> Iterator[TensorRule]:
        config = self._config
        table = (config.vocab_size, config.hidden_size)
        yield TensorRule(f"{self.tensor_prefix}.embed_tokens.weight", "token_embd.weight", table)
        for layer in range(config.num_hidden_layers):
            yield from self._layer_rules(f"{self.tensor_prefix}.layers.{layer}", f"blk.{layer}")
        yield TensorRule(f"{self.tensor_prefix}.norm.weight", "output_norm.weight", (config.hidden_size,))
        if not config.tie_word_embeddings:
            yield TensorRule("lm_head.weight", "output.weight", table)

    def computed_tensors(self) -> dict[str, NDArray[Any]]:
        return {"rope_freqs.weight": self._llama3_divisors()} if self._rope.kind == "llama3" else {}

    def can_drop(self, tensor: str) -> bool:
        return tensor == "lm_head.weight" or tensor.endswith(".rotary_emb.inv_freq")

    def _layer_rules(self, source: str, target: str) -> Iterator[TensorRule]:
        config = self._config
        hidden, inner = config.hidden_size, config.intermediate_size
        queries, keys = config.num_attention_heads * self._head_size, self._kv_heads * self._head_size
        pair_up = partial(_pair_rotary_rows, head_size=self._head_size)
        for old, new in (("input_layernorm", "attn_norm"), ("post_attention_layernorm", "ffn_norm")):
            yield TensorRule(f"{source}.{old}.weight", f"{target}.{new}.weight", (hidden,))
        for old, new, shape, has_bias, rearrange in (
            ("self_attn.q_proj", "attn_q", (queries, hidden), config.attention_bias, pair_up),
            ("self_attn.k_proj", "attn_k", (keys, hidden), config.attention_bias, pair_up),
            ("self_attn.v_proj", "attn_v", (keys, hidden), config.attention_bias, None),
            ("self_attn.o_proj", "attn_output", (hidden, queries), config.attention_bias, None),
            ("mlp.gate_proj", "ffn_gate", (inner, hidden), config.mlp_bias, None),
            ("mlp.up_proj", "ffn_up", (inner, hidden), config.mlp_bias, None),
            ("mlp.down_proj", "ffn_down", (hidden, inner), config.mlp_bias, None),
        ):
            yield TensorRule(f"{source}.{old}.weight", f"{target}.{new}.weight", shape, rearrange)
            if has_bias:
                yield TensorRule(f"{source}.{old}.bias", f"{target}.{new}.bias", shape[:1], rearrange)

    def _llama3_divisors(self) -> NDArray[np.float32]:
        """Slow rotations are slowed by the whole factor, fast ones not at all, with a ramp between."""
        rope = self._rope
        trained_context = rope.original_max_position_embeddings or self._config.max_position_embeddings
        frequencies = self._rope_base ** -(np.arange(0, self._head_size, 2) / self._head_size)
        turns = trained_context * frequencies / (2 * np.pi)
        speed = np.interp(turns, [rope.low_freq_factor, rope.high_freq_factor], [1 / rope.factor, 1])
        return np.asarray(1 / speed, dtype=np.float32)


def _pair_rotary_rows(tensor: NDArray[Any], head_size: int) -> NDArray[Any]:
    """transformers rotates row i of a head with row i + head_size/2; llama.cpp rotates neighbours."""
    halves = np.arange(len(tensor)).reshape(-1, 2, head_size // 2)
    return tensor[halves.transpose(0, 2, 1).ravel()]
