"""BERT as an embedding model or a cross-encoder: its config, its pooling, and its tensors under llama.cpp's names."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec
from gguf import GGUFWriter, PoolingType
from numpy.typing import NDArray

from tokenwire.local.store.convert.architecture import Count, Positive, TensorRule, with_bias
from tokenwire.local.store.convert.checkpoint import POOLING_FILE, Checkpoint

# By the flag's name in older configs, and by the value of `pooling_mode` in newer ones.
_POOLINGS = {
    **dict.fromkeys(("mean_tokens", "mean"), PoolingType.MEAN),
    **dict.fromkeys(("cls_token", "cls"), PoolingType.CLS),
    "lasttoken": PoolingType.LAST,
}


class _Config(msgspec.Struct):
    vocab_size: Count
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Count
    num_attention_heads: Count
    max_position_embeddings: Count = 512
    type_vocab_size: Count = 2
    layer_norm_eps: Positive = 1e-12
    hidden_act: str = "gelu"
    position_embedding_type: str = "absolute"
    is_decoder: bool = False
    architectures: list[str] | None = None
    id2label: dict[str, Any] | None = None
    num_labels: Count = 2


class _Module(msgspec.Struct):
    type: str


class Bert:
    gguf_name = "bert"

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._config = config = checkpoint.json("config.json", _Config)
        self._ranks = "BertForSequenceClassification" in (config.architectures or ())
        self._pooling = PoolingType.RANK if self._ranks else _pooling_of(checkpoint)
        self.vocab_size = config.vocab_size
        if self._ranks and (labels := len(config.id2label or ()) or config.num_labels) != 1:
            raise checkpoint.unsupported(f"it is a classifier with {labels} labels, and a reranker gives one score")
        if config.hidden_act not in ("gelu", "gelu_new", "gelu_pytorch_tanh"):
            raise checkpoint.unsupported(f"its activation is {config.hidden_act!r}, not gelu")
        if config.position_embedding_type != "absolute":
            raise checkpoint.unsupported(f"its positions are {config.position_embedding_type!r}, not absolute")
        if config.is_decoder:
            raise checkpoint.unsupported("it is a BERT decoder")
        if config.hidden_size % config.num_attention_heads:
            raise checkpoint.damaged("config.json", "the attention heads' count and size do not fit")

    def write_metadata(self, writer: GGUFWriter) -> None:
        config = self._config
        writer.add_context_length(config.max_position_embeddings)
        writer.add_embedding_length(config.hidden_size)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_block_count(config.num_hidden_layers)
        writer.add_head_count(config.num_attention_heads)
        writer.add_layer_norm_eps(config.layer_norm_eps)
        writer.add_token_type_count(config.type_vocab_size)
        writer.add_causal_attention(False)
        writer.add_pooling_type(self._pooling)

    def tensor_rules(self) -> Iterator[TensorRule]:
        if not self._ranks:
            yield from self._encoder_rules()
            return
        hidden = self._config.hidden_size
        yield from (replace(rule, source=f"bert.{rule.source}") for rule in self._encoder_rules())
        # The head is small, and its rounding would go straight into the score.
        yield from with_bias("bert.pooler.dense", "cls", (hidden, hidden), quantize=False)
        yield from with_bias("classifier", "cls.output", (1, hidden), quantize=False)

    def _encoder_rules(self) -> Iterator[TensorRule]:
        config = self._config
        hidden, inner = config.hidden_size, config.intermediate_size
        yield TensorRule("embeddings.word_embeddings.weight", "token_embd.weight", (config.vocab_size, hidden))
        for old, new, rows in (
            ("position_embeddings", "position_embd", config.max_position_embeddings),
            ("token_type_embeddings", "token_types", config.type_vocab_size),
        ):
            yield TensorRule(f"embeddings.{old}.weight", f"{new}.weight", (rows, hidden), quantize=False)
        yield from with_bias("embeddings.LayerNorm", "token_embd_norm", (hidden,))
        for layer in range(config.num_hidden_layers):
            for old, new, shape in (
                ("attention.self.query", "attn_q", (hidden, hidden)),
                ("attention.self.key", "attn_k", (hidden, hidden)),
                ("attention.self.value", "attn_v", (hidden, hidden)),
                ("attention.output.dense", "attn_output", (hidden, hidden)),
                ("attention.output.LayerNorm", "attn_output_norm", (hidden,)),
                ("intermediate.dense", "ffn_up", (inner, hidden)),
                ("output.dense", "ffn_down", (hidden, inner)),
                ("output.LayerNorm", "layer_output_norm", (hidden,)),
            ):
                yield from with_bias(f"encoder.layer.{layer}.{old}", f"blk.{layer}.{new}", shape)

    def computed_tensors(self) -> dict[str, NDArray[Any]]:
        return {}

    def can_drop(self, tensor: str) -> bool:
        # sentence-transformers pools the hidden states, and never runs BERT's own pooler.
        return tensor.startswith("pooler.") or tensor.endswith(("embeddings.position_ids", "embeddings.token_type_ids"))


def _pooling_of(checkpoint: Checkpoint) -> PoolingType:
    if not checkpoint.has("modules.json"):
        raise checkpoint.unsupported(
            "it is not a sentence-transformers embedding model with a modules.json, nor a reranker"
        )
    steps = [module.type.rpartition(".")[2] for module in checkpoint.json("modules.json", list[_Module])]
    if steps not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise checkpoint.unsupported(f"its modules are {steps}, and only Transformer, Pooling and Normalize convert")
    config = checkpoint.json(POOLING_FILE, dict[str, Any])
    flags = [key.removeprefix("pooling_mode_") for key in config if key.startswith("pooling_mode_") and config[key]]
    mode = str(config.get("pooling_mode") or " and ".join(flags))
    if mode not in _POOLINGS:
        raise checkpoint.unsupported(f"its pooling is {mode!r}, not the mean, the first token or the last")
    return _POOLINGS[mode]
