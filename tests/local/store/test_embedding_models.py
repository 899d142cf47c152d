"""Embedding models other than the real one: BERT's variants by conversion, and decoders with a pooling type."""

import json
import shutil

import gguf
import numpy as np
import pytest
from gguf.scripts.gguf_new_metadata import MetadataDetails, copy_with_new_metadata
from huggingface_hub import snapshot_download

from tests.local.store import forward
from tests.local.store.tiny import write_checkpoint, write_json
from tests.support.process import running
from tokenwire.core.errors import SetupError
from tokenwire.local.engine.load import load
from tokenwire.local.engine.messages import Settings
from tokenwire.local.llama import Model, Vocabulary
from tokenwire.local.store.obtain import obtain
from tokenwire.local.wordpiece import WordPiece


@pytest.fixture
def bert(store_home, tmp_path):
    source = snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=["*.json", "model.safetensors"])
    return shutil.copytree(source, tmp_path / "bert")


def replace_in(path, old, new):
    text = path.read_text(encoding="utf-8")
    compact = old.replace(": ", ":")
    assert old in text or compact in text
    path.write_text(text.replace(old, new).replace(compact, new), encoding="utf-8")


def test_a_changed_pooling_converts_again(bert):
    assert Model(obtain(str(bert)).path, 0).pooling == "mean"
    write_json(bert / "1_Pooling/config.json", {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False})
    assert Model(obtain(str(bert)).path, 0).pooling == "first token"


def test_a_cased_tokenizer_stays_cased(bert):
    replace_in(bert / "tokenizer.json", '"lowercase": true', '"lowercase": false')
    with Vocabulary(obtain(str(bert)).path) as vocabulary:
        assert WordPiece(vocabulary).encode("hello Hello café") == [7592, 100, 100]


@pytest.mark.parametrize(
    ("file", "old", "new", "reason"),
    [
        ("modules.json", "models.Normalize", "models.Dense", "Dense"),
        ("1_Pooling/config.json", 'max_tokens": false', 'max_tokens": true', "max_tokens"),
        ("config.json", '"gelu"', '"relu"', "relu"),
        ("config.json", '"absolute"', '"relative_key"', "relative_key"),
        ("tokenizer.json", '"handle_chinese_chars": true', '"handle_chinese_chars": false', "disagree"),
    ],
)
def test_what_would_give_wrong_vectors_is_refused(bert, file, old, new, reason):
    replace_in(bert / file, old, new)
    with pytest.raises(SetupError, match=reason):
        obtain(str(bert))


def test_a_bert_that_is_no_embedding_model_is_refused(bert):
    (bert / "modules.json").unlink()
    with pytest.raises(SetupError, match="not a sentence-transformers"):
        obtain(str(bert))


@pytest.mark.parametrize("labels", [{"id2label": {"0": "no", "1": "yes"}}, {}])
def test_a_classifier_that_is_no_reranker_is_refused(bert, labels):
    config = json.loads((bert / "config.json").read_text())
    write_json(bert / "config.json", config | {"architectures": ["BertForSequenceClassification"], **labels})
    with pytest.raises(SetupError, match="2 labels"):
        obtain(str(bert))


def pooled_decoder(folder, pooling):
    config, weights = write_checkpoint(folder / "tiny", max_position_embeddings=1400)
    reader, path = gguf.GGUFReader(obtain(str(folder / "tiny")).path), folder / "pooled.gguf"
    stated = {
        "llama.pooling_type": MetadataDetails(gguf.GGUFValueType.UINT32, pooling),
        "tokenizer.ggml.add_eos_token": MetadataDetails(gguf.GGUFValueType.BOOL, True),
    }
    copy_with_new_metadata(reader, gguf.GGUFWriter(path, "llama"), stated, [])
    return path, config, weights


@pytest.mark.parametrize("pooling", [gguf.PoolingType.LAST, gguf.PoolingType.MEAN])
def test_a_decoder_agrees_with_a_forward_pass_in_numpy(store_home, tmp_path, pooling):
    path, config, weights = pooled_decoder(tmp_path, pooling)
    texts = ["hello", "the other", " ".join(map(str, range(340))), "hello"]
    with Vocabulary(path) as vocabulary:
        inputs = [[*vocabulary.encode(text), config["eos_token_id"]] for text in texts]
    weights["lm_head.weight"] = np.eye(config["hidden_size"])  # The logits are then the hidden states.
    states = [forward.logits(config, weights, tokens) for tokens in inputs]
    expected = np.array([rows[-1] if pooling == gguf.PoolingType.LAST else rows.mean(0) for rows in states])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    with running("serve", path, "--threads", 1, "--parallel", 4) as server:
        answer = server.client.embeddings.create(model="pooled", input=texts)
    assert answer.usage.prompt_tokens == sum(map(len, inputs)) > 1024
    assert (np.array([item.embedding for item in answer.data]) * expected).sum(1).min() > 0.995


@pytest.mark.parametrize(
    ("pooling", "context", "reason"),
    [(gguf.PoolingType.RANK, None, "no classifier"), (gguf.PoolingType.MEAN, 1401, "at most 1400 tokens")],
)
def test_a_reranker_without_a_head_or_too_long_a_context_does_not_load(store_home, tmp_path, pooling, context, reason):
    with pytest.raises(SetupError, match=reason):
        load(Settings(str(pooled_decoder(tmp_path, pooling)[0]), threads=1, context=context))
