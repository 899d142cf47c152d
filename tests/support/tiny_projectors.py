"""Random-weight projectors for the tiny models: Gemma 3's, whose cells attend both ways, and Qwen3-VL's."""

from pathlib import Path

import gguf
import numpy as np

from tests.support import tiny_models
from tests.support.tiny_models import WIDTH, matrix, ones

PATCH, HIDDEN, SIDE = 8, 64, 160


def build(path: Path, kind: str) -> Path:
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(kind)
    writer.add_vision_embedding_length(WIDTH)
    writer.add_vision_feed_forward_length(HIDDEN)
    writer.add_vision_block_count(2)
    writer.add_vision_head_count(1)
    writer.add_vision_projection_dim(WIDTH)
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_image_size(SIDE)
    writer.add_vision_patch_size(PATCH)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    tensors = {"v.position_embd.weight": matrix((SIDE // PATCH) ** 2, WIDTH)}

    def linear(name: str, outputs: int, inputs: int) -> None:
        tensors[f"{name}.weight"], tensors[f"{name}.bias"] = matrix(outputs, inputs), matrix(outputs)

    def patches() -> np.ndarray:
        return matrix(WIDTH, 3 * PATCH**2).reshape(WIDTH, 3, PATCH, PATCH)

    tensors["v.patch_embd.weight"], tensors["v.patch_embd.bias"] = patches(), matrix(WIDTH)
    attention = {"q": 1, "k": 1, "v": 1, "out": 1} if kind == "gemma3" else {"qkv": 3, "out": 1}
    for block in ("v.blk.0", "v.blk.1"):
        for name, widths in attention.items():
            linear(f"{block}.attn_{name}", widths * WIDTH, WIDTH)
        linear(f"{block}.ffn_up", HIDDEN, WIDTH)
        linear(f"{block}.ffn_down", WIDTH, HIDDEN)
        tensors |= {f"{block}.ln{number}.weight": ones(WIDTH) for number in (1, 2)}
    if kind == "gemma3":
        writer.add_vision_projector_scale_factor(2)
        tensors |= {"mm.input_projection.weight": matrix(WIDTH, WIDTH), "mm.soft_emb_norm.weight": ones(WIDTH)}
    else:
        tensors["v.patch_embd.weight.1"] = patches()
        linear("mm.0", HIDDEN, 4 * WIDTH)
        linear("mm.2", WIDTH, HIDDEN)
    tiny_models.write(writer, tensors)
    return path


def build_all(starter_path: Path, models: dict[str, Path], folder: Path) -> dict[str, tuple[Path, Path]]:
    """A model and its projector for each kind of cache. `hybrid` and `mrope`, which is dense, use M-RoPE."""
    gemma, qwen = (build(folder / f"{kind}.gguf", kind) for kind in ("gemma3", "qwen3vl_merger"))
    tiny_models.build(mrope := folder / "mrope.gguf", "qwen3vl", gguf.GGUFReader(starter_path))
    return {
        "dense": (models["dense"], qwen),
        "mrope": (mrope, qwen),
        "window": (models["window"], gemma),
        "hybrid": (models["hybrid"], qwen),
    }
