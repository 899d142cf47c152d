"""A tiny Idefics3 checkpoint with random weights, and its image encoder in numpy to judge converted files by."""

import numpy as np
from safetensors.numpy import save_file

from tests.local.store.tiny import byte_level_tokenizer, write_checkpoint, write_json

TILE = 32
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"
IMAGE_PROCESSOR = {
    "size": {"longest_edge": TILE},
    "max_image_size": {"longest_edge": TILE},
    "image_mean": [0.4, 0.5, 0.6],
    "image_std": [0.3, 0.2, 0.25],
}
_VISION = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "image_size": TILE,
    "patch_size": 8,
}
_SCALE = 2
_CONNECTOR = "model.connector.modality_projection.proj.weight"


def _tokenizer():
    """With the tokens that llama.cpp puts around an image."""
    tokenizer = byte_level_tokenizer()
    vocabulary, added = tokenizer["model"]["vocab"], tokenizer["added_tokens"]
    vocabulary["ĊĊ"] = len(vocabulary)
    tokenizer["model"]["merges"].append(["Ċ", "Ċ"])
    for text in ("<fake_token_around_image>", "<global-img>"):
        vocabulary[text] = len(vocabulary)
        added.append(added[0] | {"id": vocabulary[text], "content": text})
    return tokenizer


def _vision_weights(text_width):
    hidden, inner, patch = _VISION["hidden_size"], _VISION["intermediate_size"], _VISION["patch_size"]
    layers = {"embeddings.patch_embedding": (hidden, 3, patch, patch), "post_layernorm": (hidden,)}
    for layer in range(_VISION["num_hidden_layers"]):
        parts = {f"self_attn.{name}_proj": (hidden, hidden) for name in ("q", "k", "v", "out")}
        parts |= {"layer_norm1": (hidden,), "layer_norm2": (hidden,)}
        parts |= {"mlp.fc1": (inner, hidden), "mlp.fc2": (hidden, inner)}
        layers |= {f"encoder.layers.{layer}.{name}": shape for name, shape in parts.items()}
    shapes = {
        _CONNECTOR: (text_width, hidden * _SCALE**2),
        "model.vision_model.embeddings.position_embedding.weight": ((TILE // patch) ** 2, hidden),
    }
    for name, shape in layers.items():
        shapes |= {f"model.vision_model.{name}.weight": shape, f"model.vision_model.{name}.bias": shape[:1]}
    random = np.random.default_rng(1)
    return {name: random.normal("norm" in name, 0.125, shape).astype(np.float32) for name, shape in shapes.items()}


def write_vision_checkpoint(folder, *, model_type="idefics3", **text_changes):
    """Returns the config and the weights."""
    text, text_weights = write_checkpoint(folder, tokenizer=_tokenizer(), dtype=np.float32, **text_changes)
    weights = {name.replace("model.", "model.text_model."): tensor for name, tensor in text_weights.items()}
    weights |= _vision_weights(text["hidden_size"])
    save_file(weights, folder / "model.safetensors")
    config = {"model_type": model_type, "text_config": text, "vision_config": _VISION, "scale_factor": _SCALE}
    write_json(folder / "config.json", config)
    write_json(folder / "tokenizer_config.json", {"eos_token": "</s>"})
    write_json(folder / "preprocessor_config.json", IMAGE_PROCESSOR)
    write_json(folder / "chat_template.json", {"chat_template": TEMPLATE})
    return config, weights


def embeddings(config, weights, processor, pixels):
    """What the text model reads for one tile of RGB bytes."""
    vision, scale = config["vision_config"], config["scale_factor"]
    patch, heads = vision["patch_size"], vision["num_attention_heads"]
    side = vision["image_size"] // patch

    def weight(name):
        return weights[f"model.vision_model.{name}"].astype(np.float32)

    def linear(x, name):
        matrix = weight(f"{name}.weight")
        return x @ matrix.reshape(len(matrix), -1).T + weight(f"{name}.bias")

    def norm(x, name):
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-6) * weight(f"{name}.weight") + weight(f"{name}.bias")

    def by_head(x):
        return x.reshape(len(x), heads, -1).swapaxes(0, 1)

    image = ((pixels / 255 - processor["image_mean"]) / processor["image_std"]).astype(np.float32)
    patches = image.reshape(side, patch, side, patch, 3).transpose(0, 2, 4, 1, 3).reshape(side * side, -1)
    x = linear(patches, "embeddings.patch_embedding") + weight("embeddings.position_embedding.weight")
    for index in range(vision["num_hidden_layers"]):
        layer = f"encoder.layers.{index}"
        normed = norm(x, f"{layer}.layer_norm1")
        q, k, v = (by_head(linear(normed, f"{layer}.self_attn.{name}_proj")) for name in "qkv")
        scores = q @ k.swapaxes(1, 2) / q.shape[-1] ** 0.5
        attention = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = attention / attention.sum(-1, keepdims=True) @ v
        x = x + linear(mixed.swapaxes(0, 1).reshape(x.shape), f"{layer}.self_attn.out_proj")
        up = linear(norm(x, f"{layer}.layer_norm2"), f"{layer}.mlp.fc1")
        x = x + linear(up * (1 + np.tanh((2 / np.pi) ** 0.5 * (up + 0.044715 * up**3))) / 2, f"{layer}.mlp.fc2")
    squares = norm(x, "post_layernorm").reshape(side // scale, scale, side // scale, -1).swapaxes(1, 2)
    return squares.reshape((side // scale) ** 2, -1) @ weights[_CONNECTOR].astype(np.float32).T
