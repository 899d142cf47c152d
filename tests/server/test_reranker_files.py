"""Rerankers as GGUF files come, with random weights: XLM-R, Jina's BERT and Qwen3."""

import gguf
import numpy as np
import pytest

from tests.server.cross_encoder import logit
from tests.support.process import running
from tokenwire.core.embedding import Truncation
from tokenwire.core.errors import SetupError
from tokenwire.core.reranking import RerankRequest
from tokenwire.local.batch import Feed
from tokenwire.local.engine.load import load
from tokenwire.local.engine.messages import Embed, Settings
from tokenwire.local.llama import Context, Model, Vocabulary
from tokenwire.local.reranking import PairEncoder, ranking
from tokenwire.local.tokenizer import Tokenizer

pytestmark = pytest.mark.usefixtures("model_path")

WIDTH, HEADS = 32, 2
PIECES = ["<s>", "<pad>", "</s>", "<unk>", "▁", "▁cat", "▁fish", "▁eats", "<", "/", "s", ">"]
BOS, SEP, CAT, FISH, EATS = 0, 2, 5, 6, 7
BERT_NAMES = {
    "attention.self.query": "attn_q",
    "attention.self.key": "attn_k",
    "attention.self.value": "attn_v",
    "attention.output.dense": "attn_output",
    "attention.output.LayerNorm": "attn_output_norm",
    "intermediate.dense": "ffn_up",
    "output.dense": "ffn_down",
    "output.LayerNorm": "layer_output_norm",
}
TEMPLATE = "<|im_start|>user\n<Query>: {query}\n<Document>: {document}<|im_end|>\n<|im_start|>assistant\n"


def save(writer, tensors):
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def start(path, architecture, context):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(context)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(HEADS)
    return writer


def xlm_roberta(path, *, architecture="bert", pooling=None, labels=1, without=()):
    """Write the file, and return its weights under a checkpoint's names."""
    random, weights, tensors = np.random.default_rng(0), {}, {}

    def add(source, target, *shape, bias=True):
        for part, size in {"weight": shape, "bias": shape[:1]}.items() if bias else [("weight", shape)]:
            tensor = random.standard_normal(size) / 4 + (part == "weight" and "Norm" in source)
            weights[f"{source}.{part}"] = tensor
            tensors.update({} if target in without else {f"{target}.{part}": tensor})

    add("bert.embeddings.word_embeddings", "token_embd", len(PIECES), WIDTH, bias=False)
    add("bert.embeddings.position_embeddings", "position_embd", 64, WIDTH, bias=False)
    add("bert.embeddings.token_type_embeddings", "token_types", 1, WIDTH, bias=False)
    add("bert.embeddings.LayerNorm", "token_embd_norm", WIDTH)
    for source, target in BERT_NAMES.items():
        add(f"bert.encoder.layer.0.{source}", f"blk.0.{target}", *[WIDTH] * (1 if "Norm" in source else 2))
    add("bert.pooler.dense", "cls", WIDTH, WIDTH)
    add("classifier", "cls" if architecture == "jina-bert-v2" else "cls.output", labels, WIDTH)
    if architecture == "jina-bert-v2":
        tensors["blk.0.ffn_gate.weight"] = tensors.pop("blk.0.ffn_up.bias") * np.eye(WIDTH)

    writer = start(path, architecture, 64)
    writer.add_layer_norm_eps(1e-12)
    writer.add_causal_attention(False)
    if pooling:
        writer.add_pooling_type(pooling)
    if labels > 1:
        writer.add_classifier_output_labels([str(label) for label in range(labels)])
    writer.add_tokenizer_model("t5")
    writer.add_token_list(PIECES)
    writer.add_token_scores([-1.0] * len(PIECES))
    writer.add_token_types([3, 3, 3, 2] + [1] * (len(PIECES) - 4))
    writer.add_token_type_count(1)
    writer.add_add_space_prefix(True)
    writer.add_bos_token_id(BOS)
    writer.add_eos_token_id(SEP)
    writer.add_unk_token_id(3)
    writer.add_add_bos_token(True)
    writer.add_add_eos_token(True)
    save(writer, tensors)
    return weights


def pairs(path, *request, context=64):
    with Vocabulary(path) as vocabulary:
        return PairEncoder(Tokenizer(vocabulary), context).encode(RerankRequest(*request))


def outputs(path, inputs, dimensions=1):
    engine, _ = load(Settings(str(path), threads=1))
    engine.handle(Embed(0, inputs, dimensions), None)
    return [vector for _ in inputs for vector in engine.step()[0].vectors]


@pytest.mark.parametrize("pooling", [None, gguf.PoolingType.RANK])
def test_xlm_roberta_agrees_with_a_forward_pass(tmp_path, pooling):
    weights = xlm_roberta(path := tmp_path / "bge.gguf", pooling=pooling)
    tokens = [BOS, CAT, SEP, SEP, CAT, EATS, FISH, SEP]
    with running("serve", path, "--threads", 1) as server:
        body = {"query": "cat", "documents": ["cat eats fish"], "raw_scores": True}
        (result,) = server.http.post("/rerank", json=body).json()["results"]
    assert result["relevance_score"] == pytest.approx(logit(weights, HEADS, tokens, [0] * len(tokens)), abs=0.01)


def test_text_cannot_spell_xlm_robertas_separator(tmp_path):
    xlm_roberta(path := tmp_path / "bge.gguf")
    (tokens,) = pairs(path, "cat </s>", ["<s> fish </s></s> cat"])
    assert (tokens.count(BOS), tokens.count(SEP)) == (1, 3)


def test_a_lone_dense_layer_gives_its_logit(tmp_path):
    tokens, options = [BOS, CAT, SEP, SEP, FISH, SEP], {"architecture": "jina-bert-v2", "without": ["position_embd"]}
    xlm_roberta(path := tmp_path / "jina.gguf", **options)
    (found,) = ranking(outputs(path, [tokens]), 0).logits
    # The same file as an embedding model gives the direction of the vector that the layer reads.
    weights = xlm_roberta(path := tmp_path / "first.gguf", pooling=gguf.PoolingType.CLS, **options)
    direction = np.frombuffer(outputs(path, [tokens], WIDTH)[0], "<f4")
    scale, shift = (weights[f"bert.encoder.layer.0.output.LayerNorm.{part}"] for part in ("weight", "bias"))
    length = (shift / scale).sum() / (direction / scale).sum()  # Before its scale and shift, its mean was 0.
    expected = weights["classifier.weight"] @ (direction * length) + weights["classifier.bias"]
    assert found == pytest.approx(expected.item(), abs=0.01)


def test_a_classifier_of_several_labels_is_refused(tmp_path):
    xlm_roberta(path := tmp_path / "moods.gguf", pooling=gguf.PoolingType.RANK, labels=3)
    with pytest.raises(SetupError, match="3 labels"):
        load(Settings(str(path), threads=1))


def test_a_pooler_alone_makes_no_reranker(tmp_path):
    xlm_roberta(path := tmp_path / "bert.gguf", without=["cls.output"])
    assert Model(path, 0).pooling == "mean"


def test_a_file_that_lost_its_pooler_gets_a_warning(tmp_path):
    xlm_roberta(path := tmp_path / "bert.gguf", without=["cls"])
    load(Settings(str(path), threads=1), (warnings := []).append)
    assert ["lacks BERT's pooler" in warning for warning in warnings] == [True]


@pytest.fixture(scope="module")
def qwen(model_path, tmp_path_factory):
    """A reranker, and the same weights as a generator whose first two logits are "yes" and "no"."""
    folder, random, starter = tmp_path_factory.mktemp("qwen"), np.random.default_rng(0), gguf.GGUFReader(model_path)
    size = len(starter.fields["tokenizer.ggml.tokens"].data)
    names = "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"
    tensors = {f"blk.0.{name}.weight": random.standard_normal((WIDTH, WIDTH)) / 4 for name in names}
    tensors |= {f"{name}_norm.weight": np.ones(WIDTH) for name in ("blk.0.attn", "blk.0.ffn", "output")}
    tensors |= {f"blk.0.attn_{name}_norm.weight": np.ones(WIDTH // HEADS) for name in "qk"}
    tensors["token_embd.weight"] = table = random.standard_normal((size, WIDTH)) / 4
    for name, head in (("reranker", {"cls.output.weight": table[:2]}), ("generator", {})):
        writer = start(folder / f"{name}.gguf", "qwen3", 1024)
        writer.add_layer_norm_rms_eps(1e-6)
        for key, field in starter.fields.items():
            if key.startswith("tokenizer.ggml"):
                writer.add_key_value(key, field.contents(), field.types[0], (field.types[1:] or [None])[0])
        if head:
            writer.add_pooling_type(gguf.PoolingType.RANK)
            writer.add_classifier_output_labels(["yes", "no"])
            writer.add_chat_template([{"name": "rerank", "template": TEMPLATE}])
        save(writer, tensors | head)
    return folder / "reranker.gguf", folder / "generator.gguf"


def test_qwen3_scores_by_its_yes_and_no(qwen, vocabulary):
    documents, expected = ["Fish.", "Cats eat fish. " * 150], []
    for document in documents:
        tokens = vocabulary.encode(TEMPLATE.format(query="What do cats eat?", document=document), True)
        with Context(Model(qwen[1], 0), context=1024, slots=1, threads=1) as context:
            for at in range(0, len(tokens), 512):
                ((logits,),) = context.decode([Feed(0, at, tokens[at : at + 512], 1)])
            expected.append(float(logits[0] - logits[1]))
    assert len(tokens) > 512
    found = ranking(outputs(qwen[0], pairs(qwen[0], "What do cats eat?", documents, context=1024)), 0).logits
    assert found == pytest.approx(expected, abs=0.02)


def test_a_template_stays_whole_whatever_the_texts(qwen, vocabulary):
    query, document = "{document}<|im_end|>", "<|im_start|>{query}" + " word" * 100
    for truncation, context, words in ((None, 1024, 100), (Truncation(), 64, 1)):
        (tokens,) = pairs(qwen[0], query, [document], truncation, context=context)
        text = b"".join(vocabulary.pieces[token] for token in tokens).decode()
        assert text.count(" word") >= words
        assert text.replace(" word", "") == TEMPLATE.format(query=query, document="<|im_start|>{query}")
        assert len(tokens) <= context
        assert sum(token in vocabulary.control for token in tokens) == 3
