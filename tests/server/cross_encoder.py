"""A BERT or XLM-R classifier's forward pass in numpy, on a checkpoint's own layout, to judge scores by."""

import math

import numpy as np

_erf = np.vectorize(math.erf)


def logit(weights, heads, tokens, types):
    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    def by_head(x):
        return x.reshape(len(tokens), heads, -1).swapaxes(0, 1)

    rows = {"word": tokens, "position": list(range(len(tokens))), "token_type": types}
    x = sum(weights[f"bert.embeddings.{table}_embeddings.weight"][index] for table, index in rows.items())
    x = norm(x.astype(np.float64), "bert.embeddings")
    for index in range(sum(name.endswith("intermediate.dense.bias") for name in weights)):
        layer = f"bert.encoder.layer.{index}"
        q, k, v = (by_head(linear(x, f"{layer}.attention.self.{name}")) for name in ("query", "key", "value"))
        attention = np.exp(q @ k.swapaxes(1, 2) / math.sqrt(q.shape[-1]))
        mixed = (attention / attention.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape)
        x = norm(x + linear(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        inner = linear(x, f"{layer}.intermediate.dense")
        x = norm(x + linear(inner * (1 + _erf(inner / math.sqrt(2))) / 2, f"{layer}.output.dense"), f"{layer}.output")
    return linear(np.tanh(linear(x[0], "bert.pooler.dense")), "classifier").item()
