"""With images too, an answer has the logprobs of a cold run. In that run llama.cpp's own helper feeds the images."""

import ctypes
import hashlib
import random
from ctypes import c_bool, c_int32, c_void_p

import pytest

from tests.support import pictures, tiny_projectors
from tests.support.engine import Stepper
from tokenwire.core.errors import SetupError
from tokenwire.core.request import Sampling
from tokenwire.local import llama
from tokenwire.local.batch import Feed
from tokenwire.local.engine import encoder
from tokenwire.local.engine.messages import Boundaries, Measure
from tokenwire.local.engine.sampler import score
from tokenwire.local.engine.speculation.costs import StepCosts
from tokenwire.local.images.files import pixels_of
from tokenwire.local.images.layout import PromptImage, Shape
from tokenwire.local.images.tokens import image_tokens
from tokenwire.local.llama import mtmd
from tokenwire.local.llama.projector import Projector

KINDS = ["dense", "mrope", "window", "hybrid"]
ROUNDING = 0.03
OPENING = [7, 8, 9]

_feed_image = mtmd._function(
    "mtmd_helper_eval_chunks", c_int32, *[c_void_p] * 3, *[c_int32] * 3, c_bool, ctypes.POINTER(c_int32)
)


@pytest.fixture(scope="module")
def seeing(model_path, tiny_models, tmp_path_factory):
    return tiny_projectors.build_all(model_path, tiny_models, tmp_path_factory.mktemp("projectors"))


@pytest.fixture
def encoded(monkeypatch):
    """Has an item for each tile that a projector has begun to encode: whether it went on to the end."""
    calls, encode = [], Projector.encode

    def counted(*arguments):
        calls.append(False)
        embeddings = encode(*arguments)
        calls[-1] = embeddings is not None
        return embeddings

    monkeypatch.setattr(Projector, "encode", counted)
    return calls


class Seer(Stepper):
    def __init__(self, paths, **settings):
        super().__init__(paths[0], projector_path=str(paths[1]), threads=1, **settings)

    def image(self, seed, size=(96, 64)):
        file, shape = pictures.saved(pictures.noise(seed, size)), Shape(*size, False)
        self.engine.handle(Measure(-1, shape), None)
        (reply,) = self.engine.step()
        return PromptImage(file, shape, hashlib.sha256(file).digest(), reply.layout)

    def send(self, turns, **options):
        """Submit turns, each a list of token ids and images."""
        tokens, images, ends = [], [], []
        for turn in turns:
            for item in turn:
                images += [(len(tokens), item)] if isinstance(item, PromptImage) else []
                tokens += image_tokens(item) if isinstance(item, PromptImage) else [item]
            ends.append(len(tokens))
        return self.submit(tokens + OPENING, Boundaries(ends[-1], ends[0], ends), images=images, **options)

    def answer(self, turns, **options):
        (asked,) = self.send(turns, **options)
        self.finish()
        return self.answers[asked]


class Cold:
    def __init__(self, paths):
        model = llama.Model(paths[0], 0)
        self._context = llama.Context(model, context=2048, slots=1, threads=1)
        self._projector = Projector(paths[1], model, threads=1, on_gpu=False)

    def logprobs(self, turns, answer):
        self._context.trim(0, 0)
        position, text = c_int32(), []
        for item in [*(item for turn in turns for item in turn), *OPENING[:-1], None]:
            if text and (not isinstance(item, int) or len(text) == 256):
                self._context.decode([Feed(0, position.value, text, 0)])
                position.value, text = position.value + len(text), []
            if isinstance(item, PromptImage):
                tiled = self._projector.tile(item.shape, pixels_of(item.file, low_detail=False).tobytes())
                handles = self._projector._context, self._context._context, tiled.handle
                assert _feed_image(*handles, position.value, 0, 512, False, position) == 0
            elif item is not None:
                text.append(item)
        (rows,) = self._context.decode([Feed(0, position.value, [OPENING[-1], *answer[:-1]], len(answer))])
        return [score(row, token, 0).logprob for row, token in zip(rows, answer, strict=True)]


def words(rng, fewest, most):
    return [rng.randrange(100, 40000) for _ in range(rng.randint(fewest, most))]


def next_chat(rng, chats, system, images):
    def turn():
        shown = rng.choices(images, k=rng.choice([0, 1, 1, 2]))
        return [*words(rng, 0, 10), *shown, *words(rng, 1, 20)]

    turns = [list(each) for each in rng.choice(chats)] if chats else []
    move = rng.choice(["new", "repeat", "continue", "continue", "cut", "swap"])
    if move == "new" or not turns or len(turns) > 4:
        return [system, turn()]
    if move == "swap":
        turns[-1] = [rng.choice(images) if isinstance(item, PromptImage) else item for item in turns[-1]]
    return {"continue": [*turns, turn()], "cut": [*turns[: rng.randrange(1, len(turns))], turn()]}.get(move, turns)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(2))
def test_random_conversations_match_cold_runs(seeing, kind, seed, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENWIRE_HOME", str(tmp_path))
    rng = random.Random(seed)
    settings = {"context": 2048, "parallel": 3 - seed, "cache_ram": [2**30, 0][seed], "cache_disk": seed * 2**25}
    seer, cold = Seer(seeing[kind], **settings), Cold(seeing[kind])
    images = [seer.image(number, size) for number, size in enumerate([(96, 64), (96, 64), (48, 208), (224, 176)])]
    system, chats, asked, answered = words(rng, 80, 150), [], [], []
    for _ in range(24):
        chats.append(chat := next_chat(rng, chats[-6:], system, images))
        asked.append(seer.send(chat, n=rng.choice([1, 1, 1, 3]), max_tokens=rng.randint(1, 9)))
        answered += [(chat, seer.answers[each]) for each in asked[-1]]
        for _ in range(rng.choice([0, 2, 5, 12, 30])):
            seer.step()
        if rng.random() < 0.2:
            seer.cancel(rng.choice(asked[-2:]))
        if rng.random() < 0.1:
            seer.finish()
            seer.engine.persist(closing=True)
            seer, asked = Seer(seeing[kind], **settings), []
    seer.finish()

    answered = [(chat, answer) for chat, answer in answered if answer.tokens]
    for chat, answer in answered:
        assert answer.logprobs == pytest.approx(cold.logprobs(chat, answer.tokens), abs=ROUNDING)
    assert sum(answer.reused > len(system) + 30 for _, answer in answered) > len(answered) / 4


@pytest.mark.parametrize("kind", KINDS)
def test_a_follow_up_hits_and_another_image_does_not(seeing, kind, encoded, monkeypatch):
    monkeypatch.setattr(encoder, "EMBEDDING_CACHE_BYTES", 0)
    seer, rng = Seer(seeing[kind]), random.Random(0)
    first, other = seer.image(1), seer.image(2)
    system, question = words(rng, 80, 80), words(rng, 9, 9)
    answer = seer.answer([system, [first, *question]])
    assert seer.answer([system, [first, *question], words(rng, 20, 20)]).reused >= 80 + first.length + 9
    assert encoded == [True]

    swapped = seer.answer([system, [other, *question]])
    assert 80 <= swapped.reused <= 80 + next(index for index, token in enumerate(image_tokens(other)) if token < 0)
    assert encoded == [True, True]
    assert swapped.logprobs != pytest.approx(answer.logprobs, abs=ROUNDING)


@pytest.mark.parametrize("kind", ["mrope", "window"])
@pytest.mark.parametrize("size", [(1, 1), (640, 10), (333, 701)])
def test_an_image_of_any_shape_takes_the_tokens_that_were_counted(seeing, kind, size):
    seer = Seer(seeing[kind], context=2048)
    turns = [[4, seer.image(1, size), 5]]
    answer = seer.answer(turns)
    assert answer.logprobs == pytest.approx(Cold(seeing[kind]).logprobs(turns, answer.tokens), abs=ROUNDING)


def test_an_image_behind_changed_text_is_not_encoded_again(seeing, encoded):
    seer = Seer(seeing["hybrid"])
    image = seer.image(1)
    assert [seer.answer([[opening] * 40, [image, 5]]).reused for opening in (100, 101)] == [0, 0]
    assert encoded == [True]


def test_the_disk_cache_belongs_to_one_projector(seeing, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENWIRE_HOME", str(tmp_path))
    model, projector = seeing["dense"]
    another = tiny_projectors.build(tmp_path / "another.gguf", "qwen3vl_merger")

    def reused(projector):
        seer = Seer((model, projector), cache_disk=2**24)
        answer = seer.answer([[100] * 80, [seer.image(1), 5]])
        seer.engine.persist(closing=True)
        return answer.reused

    assert [reused(each) > 100 for each in (projector, projector, another)] == [False, True, False]


def test_a_stream_goes_on_while_a_tile_is_encoded(seeing, encoded):
    seer = Seer(seeing["dense"], speculation=False)
    image = seer.image(1, (400, 400))
    (stream,) = seer.submit([100, 101, 102, 103], max_tokens=1000)
    seer.send([[image, 5]])
    while not encoded:
        seer.take_turn()
        before = len(seer.answers[stream].tokens)
        seer.engine.between_steps(seer.take_turn)
    assert encoded == [True]
    assert len(seer.answers[stream].tokens) > before


def test_a_cancellation_stops_the_encoding(seeing, encoded):
    seer = Seer(seeing["dense"])
    turns = [[seer.image(1), 5]]
    asked = seer.send(turns)
    while not encoded:
        seer.take_turn()
        seer.engine.between_steps(lambda: seer.cancel(asked))
    assert (encoded, seer.engine.busy) == ([False], False)
    answer = seer.answer(turns)
    assert answer.logprobs == pytest.approx(Cold(seeing["dense"]).logprobs(turns, answer.tokens), abs=ROUNDING)


def test_an_image_that_fails_ends_only_its_own_request(seeing):
    seer = Seer(seeing["dense"])
    good = seer.image(1)
    (failing,) = seer.send([[PromptImage(b"no file", good.shape, b"digest", good.layout), 5]])
    (sound,) = seer.send([[good, 5]])
    errors = {}
    while seer.engine.busy:
        errors |= {output.id: output.error for output in seer.engine.step() if output.finished}
        seer.engine.between_steps(lambda: None)
    assert errors[sound] is None
    assert "damaged" in errors[failing]


@pytest.mark.parametrize("kind", KINDS)
def test_drafts_and_penalties_leave_an_answer_right(seeing, kind, monkeypatch):
    monkeypatch.setattr(StepCosts, "of", lambda _, table, tokens: 1e-6 if table == "draft model" else 1.0)
    seer = Seer(seeing[kind], draft_path=str(seeing[kind][0]))
    image = seer.image(1)
    # Lookup finds the opening just before an image, and must not guess the image's cells.
    turns = [[*OPENING, image, *OPENING, image, 5]]
    answer = seer.answer(turns, max_tokens=24, sampling=Sampling(temperature=0, repetition_penalty=1.2))
    assert answer.drafted > answer.accepted
    assert answer.logprobs == pytest.approx(Cold(seeing[kind]).logprobs(turns, answer.tokens), abs=ROUNDING)


def test_a_projector_counts_as_memory(seeing):
    model, projector = seeing["dense"]
    alone, both = Stepper(model).loaded, Seer((model, projector)).loaded
    assert (alone.reads_images, both.reads_images) == (False, True)
    assert both.weight_bytes - alone.weight_bytes == pytest.approx(projector.stat().st_size, rel=0.05)
    assert both.cache_bytes - alone.cache_bytes == encoder.EMBEDDING_CACHE_BYTES


def test_a_wrong_projector_is_refused_with_its_cause(seeing, model_path):
    with pytest.raises(SetupError, match=r"Cannot load the projector .*mismatch between text model"):
        Seer((model_path, seeing["dense"][1]))
    with pytest.raises(SetupError, match="Cannot load the projector"):
        Seer((model_path, model_path))
