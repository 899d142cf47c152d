"""The seam between models, on events alone."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenwire.core.errors import ApiError
from tokenwire.core.events import ChoiceFinished, Failed, PartDelta, PartEnded, PartStarted, Started, Usage
from tokenwire.server.seam import Seam
from tokenwire.server.transcript import Transcript

LETTERS = "ab \n"


def until_stop(text, stops, start=0):
    """What a model writes of `text` from `start` on, and the stop string that ends it."""
    found = [(at + len(stop), at, stop) for stop in stops if (at := text.find(stop, start)) >= 0]
    _, end, stop = min(found, default=(0, len(text), None))
    return text[start:end], stop


@settings(max_examples=500)
@given(st.text(LETTERS, max_size=30), st.lists(st.text(LETTERS, min_size=2, max_size=4), max_size=2), st.data())
def test_an_answer_is_the_same_wherever_its_models_fail(text, stops, data):
    transcript, out, prefill = Transcript(tuple(stops)), [], ""
    for lives in reversed(range(4)):
        written, stop = until_stop(text, stops, len(prefill))
        written = written[: data.draw(st.integers(0, len(written)))] if lives else written
        size = data.draw(st.integers(1, 4))
        deltas = [PartDelta(0, written[at : at + size]) for at in range(0, len(written), size)]
        batches = [[Started(0), PartStarted(0, "text")], *([delta] for delta in deltas)]
        ending = [PartEnded(0), ChoiceFinished(0, "stop", stop), Usage(9, len(deltas))]
        for batch in [*batches, [Failed(ApiError("Gone."))] if lives else ending]:
            if not transcript.ended:
                out += transcript.add(batch)[0]
        if transcript.ended:
            break
        assert transcript.can_go_on
        transcript.hand_over("next", prefill := transcript.text.rstrip(), None)

    assert "".join(each.text for each in out if isinstance(each, PartDelta)) == until_stop(text, stops)[0]
    kinds = [type(each) for each in out if not isinstance(each, PartDelta)]
    assert kinds == [Started, PartStarted, PartEnded, ChoiceFinished, Usage]


def through_seam(sent, written):
    seam = Seam(sent, sent.rstrip(), may_echo=True)
    return "".join(map(seam.add, written)) + seam.end()


@pytest.mark.parametrize(
    ("sent", "written"),
    [
        ("The fox ran far.", " The fox ran far."),
        ("I have a dream of rest.", "\nI have a dream of work."),
        ("我有一个梦想，有一天这个国家。我有一个梦想，有一天这个世界。", "我有一个梦想，有一天这个城市。"),
        ("haha", "haha"),
        ("20", "20"),
        ("``", "`py"),
    ],
)
def test_a_text_that_repeats_itself_is_not_taken_for_an_echo(sent, written):
    assert through_seam(sent, written) == written


@pytest.mark.parametrize(
    "sent", ["The", "Sure, here", "The Roman Empire rose. The Roman Empire", "\n\nThe fox ran far"]
)
def test_an_echo_is_taken_out(sent):
    assert through_seam(sent, sent + " and") == through_seam(sent, sent.lstrip() + " and") == " and"


def test_a_chance_match_with_the_start_is_only_delayed():
    seam = Seam(text := "The fox ran far.", text, may_echo=True)
    assert [seam.add("The"), seam.add(" end")] == ["", "The end"]
    seam = Seam(text, text, may_echo=True)
    assert [seam.add("The"), seam.end()] == ["", "The"]
