"""The arithmetic that decides how much to draft."""

from operator import attrgetter

import pytest

from tokenwire.local.engine.speculation import replay
from tokenwire.local.engine.speculation.acceptance import Acceptance, Evidence
from tokenwire.local.engine.speculation.costs import StepCosts
from tokenwire.local.engine.speculation.widths import StepOptions


def on_a_cpu(width):
    return 0.75 + 0.25 * width


def chosen(chances, cost=on_a_cpu, pending=None, widest=32, recurrent=False):
    options = StepOptions(pending or [1] * len(chances), widest, cost, recurrent=recurrent)
    return max(options.weigh(chances), key=attrgetter("rate")).width


def test_likelier_drafts_get_wider_steps():
    assert [chosen([[chance] * 31]) for chance in (0.2, 0.4, 0.8, 1)] == [0, 2, 4, 32]
    assert chosen([[1] * 31], widest=7) == 6


def test_a_width_that_is_dear_on_this_machine_is_passed_over():
    assert chosen([[0.8] * 31], lambda width: on_a_cpu(width) + (width == 4)) == 5


def test_one_stream_does_not_draft_at_the_cost_of_the_others():
    assert chosen([[1] * 31, *[[]] * 7]) == 0
    assert chosen([[1] * 31, []], lambda width: 0.6 + 0.4 * width) == 0
    assert chosen([[1] * 31, []], lambda width: 1 + width / 100) == 32


def test_forced_tokens_do_not_make_a_poor_draft_look_cheap():
    assert chosen([[0.2] * 31], pending=[7]) == 0
    assert chosen([[0.9] * 31], pending=[7]) == 12


def test_a_recurrent_model_drafts_only_what_is_seldom_rejected():
    assert (chosen([[0.4] * 31], recurrent=True), chosen([[0.99] * 31], recurrent=True)) == (0, 16)


def test_an_untried_width_is_underrated_until_it_has_been_measured_twice():
    costs = StepCosts()
    assert costs.of("a", 1) == 0
    costs.record("a", 1, 1.0)
    for _ in range(2):
        assert costs.of("a", 4) == 2
        costs.record("a", 4, 3.0)
    assert (costs.of("a", 4), costs.of("another table", 4)) == (3, 0)


def test_a_machine_that_gets_busy_slows_the_unused_widths_too():
    costs = StepCosts()
    for width in [1, 4] * 20:
        costs.record("a", width, on_a_cpu(width))
    for _ in range(50):
        costs.record("a", 1, 3.0)
    assert costs.of("a", 1) == pytest.approx(3, rel=0.05)
    assert costs.of("a", 4) == pytest.approx(3 * on_a_cpu(4), rel=0.25)


def test_a_width_that_was_unlucky_is_tried_again():
    costs = StepCosts()
    for width, seconds in [(1, 1.0), (4, 50.0)] * 20 + [(1, 1.0)] * 1000:
        costs.record("a", width, seconds)
    assert costs.of("a", 4) == pytest.approx(2)


def test_a_request_starts_from_the_servers_rate_and_then_follows_its_own():
    evidence, server = Evidence("lookup", 0.5), Acceptance(1000)
    earlier, later = Acceptance(48, server), Acceptance(48, server)
    for _ in range(300):
        earlier.record(evidence, True)
    assert later.of(evidence) > 0.95
    for _ in range(30):
        later.record(evidence, False)
    assert later.of(evidence) < 0.2 < 0.8 < server.of(evidence)


def test_replay_forgets_the_steps_that_were_taken_longest_ago(monkeypatch):
    monkeypatch.setattr(replay, "REMEMBERED_STEPS", 2)
    remembered = replay.Replay()
    for step in 1, 2, 1, 3:
        remembered.drafts(step, lambda: [[5]])
    assert [remembered.drafts(step, list) for step in (1, 3, 2)] == [[[5]], [[5]], []]
