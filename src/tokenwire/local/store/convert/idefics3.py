"""Idefics3 and SmolVLM: a llama model for the text, and a SigLIP encoder that becomes its projector."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from gguf import GGUFType, GGUFWriter, VisionProjectorType
from numpy.typing import NDArray

from tokenwire.local.store.convert.architecture import Count, Positive, TensorRule, with_bias
from tokenwire.local.store.convert.checkpoint import Checkpoint
from tokenwire.local.store.convert.llama import Llama, LlamaConfig

_VISION_TENSORS = ("model.vision_model.", "model.connector.")
_CHANNELS = 3
# transformers leaves out of a nested config whatever equals its default.
_TEXT_DEFAULTS = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
}

_Mean = Annotated[float, msgspec.Meta(ge=0, le=1)]


class _VisionConfig(msgspec.Struct):
    hidden_size: Count = 1152
    intermediate_size: Count = 3072
    num_hidden_layers: Count = 12
    num_attention_heads: Count = 16
    image_size: Count = 224
    patch_size: Count = 32
    layer_norm_eps: Positive = 1e-6
    hidden_act: str = "gelu_pytorch_tanh"


class _Config(msgspec.Struct):
    text_config: dict[str, Any]
    vision_config: _VisionConfig
    scale_factor: Count = 2
    tie_word_embeddings: bool = False


class _Size(msgspec.Struct):
    longest_edge: Count


class _ImageProcessor(msgspec.Struct):
    size: _Size
    """What an image is scaled to, before it is cut into tiles."""
    max_image_size: _Size
    """The size of a tile."""
    image_mean: tuple[_Mean, _Mean, _Mean] = (0.5, 0.5, 0.5)
    image_std: tuple[Positive, Positive, Positive] = (0.5, 0.5, 0.5)
    do_normalize: bool = True
    do_rescale: bool = True
    do_image_splitting: bool = True


class _Processor(msgspec.Struct):
    image_processor: _ImageProcessor | None = None


class Idefics3Text(Llama):
    tensor_prefix = "model.text_model"

    @staticmethod
    def read_config(checkpoint: Checkpoint) -> LlamaConfig:
        config = checkpoint.json("config.json", _Config)
        if (kind := config.text_config.get("model_type", "llama")) != "llama":
            raise checkpoint.unsupported(f"its text model is {kind!r}, not llama")
        stated = _TEXT_DEFAULTS | {"tie_word_embeddings": config.tie_word_embeddings} | config.text_config
        try:
            return msgspec.convert(stated, LlamaConfig)
        except msgspec.ValidationError as error:
            raise checkpoint.damaged("config.json", f"in text_config, {error}") from error

    def can_drop(self, tensor: str) -> bool:
        return tensor.startswith(_VISION_TENSORS) or super().can_drop(tensor)


class Idefics3Projector:
    gguf_name = "clip"

    def __init__(self, checkpoint: Checkpoint) -> None:
        config = checkpoint.json("config.json", _Config)
        self._vision = vision = config.vision_config
        self._scale = config.scale_factor
        self._text_width = Idefics3Text.read_config(checkpoint).hidden_size
        self._patches_per_side = vision.image_size // vision.patch_size
        # transformers 5 moved the image processor's file into the processor's.
        nested = checkpoint.json("processor_config.json", _Processor, optional=True).image_processor
        self._images = images = nested or checkpoint.json("preprocessor_config.json", _ImageProcessor)

        if vision.hidden_act not in ("gelu", "gelu_new", "gelu_pytorch_tanh"):
            raise checkpoint.unsupported(f"its image encoder's activation is {vision.hidden_act!r}, not gelu")
        if not (images.do_rescale and images.do_normalize):
            raise checkpoint.unsupported("its image processor does not rescale and normalize pixels")
        if images.max_image_size.longest_edge != vision.image_size:
            raise checkpoint.unsupported("its image processor's tiles are not of its image encoder's size")
        if vision.hidden_size % vision.num_attention_heads or self._patches_per_side % self._scale:
            raise checkpoint.damaged("config.json", "the image encoder's heads, patches and sizes do not fit")

    def write_metadata(self, writer: GGUFWriter) -> None:
        vision, images = self._vision, self._images
        writer.add_type(GGUFType.MMPROJ)
        writer.add_clip_has_vision_encoder(True)
        writer.add_clip_projector_type(VisionProjectorType.IDEFICS3)
        writer.add_vision_projection_dim(self._text_width)
        writer.add_vision_projector_scale_factor(self._scale)
        writer.add_vision_image_size(vision.image_size)
        writer.add_vision_patch_size(vision.patch_size)
        writer.add_vision_embedding_length(vision.hidden_size)
        writer.add_vision_feed_forward_length(vision.intermediate_size)
        writer.add_vision_block_count(vision.num_hidden_layers)
        writer.add_vision_head_count(vision.num_attention_heads)
        writer.add_vision_attention_layernorm_eps(vision.layer_norm_eps)
        writer.add_vision_use_gelu(True)
        writer.add_vision_image_mean(images.image_mean)
        writer.add_vision_image_std(images.image_std)
        scaled = images.size if images.do_image_splitting else images.max_image_size
        writer.add_vision_preproc_image_size(scaled.longest_edge)

    def tensor_rules(self) -> Iterator[TensorRule]:
        vision, source = self._vision, "model.vision_model"
        hidden, inner = vision.hidden_size, vision.intermediate_size
        kernel = (hidden, _CHANNELS, vision.patch_size, vision.patch_size)
        yield from with_bias(f"{source}.embeddings.patch_embedding", "v.patch_embd", kernel, quantize=False)
        table = (self._patches_per_side**2, hidden)
        yield TensorRule(
            f"{source}.embeddings.position_embedding.weight", "v.position_embd.weight", table, quantize=False
        )
        for layer in range(vision.num_hidden_layers):
            for old, new, shape in (
                ("layer_norm1", "ln1", (hidden,)),
                ("self_attn.q_proj", "attn_q", (hidden, hidden)),
                ("self_attn.k_proj", "attn_k", (hidden, hidden)),
                ("self_attn.v_proj", "attn_v", (hidden, hidden)),
                ("self_attn.out_proj", "attn_out", (hidden, hidden)),
                ("layer_norm2", "ln2", (hidden,)),
                ("mlp.fc1", "ffn_up", (inner, hidden)),
                ("mlp.fc2", "ffn_down", (hidden, inner)),
            ):
                yield from with_bias(f"{source}.encoder.layers.{layer}.{old}", f"v.blk.{layer}.{new}", shape)
        yield from with_bias(f"{source}.post_layernorm", "v.post_ln", (hidden,))
        # Each square of patches is joined into one token of the text model.
        joined = (self._text_width, hidden * self._scale**2)
        yield TensorRule("model.connector.modality_projection.proj.weight", "mm.model.fc.weight", joined)

    def computed_tensors(self) -> dict[str, NDArray[Any]]:
        return {}

    def can_drop(self, tensor: str) -> bool:
        return not tensor.startswith(_VISION_TENSORS)
