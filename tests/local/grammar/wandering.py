"""Walking a grammar at random, a byte at a time, and reading what comes of it."""

import json
import random
from typing import NamedTuple

from llguidance import LLMatcher, LLTokenizer

from tokenwire.core.request import Conversation
from tokenwire.local.grammar.build import build_grammar
from tokenwire.local.grammar.turn import Grammar, Turn, plan_turn
from tokenwire.markup.calls import Arguments, CallClosed, CallOpened
from tokenwire.markup.family import Tags
from tokenwire.markup.parser import Span

BYTES = LLTokenizer("byte")


class BuiltTurn(NamedTuple):
    plan: Turn
    grammar: Grammar


def plan_for(family, *, thinking_until=None, may_think=False, tools, **asked):
    conversation = Conversation([], tools, **asked)
    return plan_turn(conversation, family, thinking_until=thinking_until, may_think=may_think, continued=False)


def turn_for(family, **asked):
    plan = plan_for(family, **asked)
    return BuiltTurn(plan, build_grammar(plan.grammar_spec))


def allows(turn, text):
    matcher = LLMatcher(BYTES, turn.grammar.source, log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


def wander(turn, seed):
    """A model that knows nothing: it writes markup, punctuation and noise wherever the grammar lets it."""
    rng = random.Random(seed)
    scraps = [text.replace("¶", "\n").replace("№", "0") for text in turn.plan.family.markup if text]
    if isinstance(tags := turn.plan.family.arguments, Tags):
        # A closing tag alone is data, so a value ends only with what follows it.
        scraps += [(tags.value_close + after).replace("¶", "") for after in (tags.key_open, tags.close)] * 2
    scraps += [*'""}}]],: \n\\a1é', "null", "true", "trip", "</"]
    matcher, written = LLMatcher(BYTES, turn.grammar.source, log_level=0), b""
    while len(written) < 2000:
        if matcher.is_stopped() or (matcher.is_accepting() and rng.random() < 0.15):
            assert not matcher.is_error(), (written, matcher.get_error())
            return written.decode()
        for _ in range(8):
            if matcher.validate_tokens(list(step := rng.choice(scraps).encode())) == len(step):
                break
        else:
            step = bytes([rng.choice([byte for byte, bias in enumerate(matcher.compute_logit_bias()[:255]) if bias])])
        matcher.consume_tokens(list(step))
        written += step
    return None


def read(turn, text):
    parser, content, calls = turn.plan.parser(turn.grammar), "", []
    for item in parser.feed(text) + parser.end():
        match item:
            case Span(kind="text"):
                content += item.text
            case CallOpened():
                calls.append([item.name, ""])
            case Arguments():
                calls[-1][1] += item.text
            case CallClosed():
                assert item.complete, text
    return content, [(name, json.loads(arguments)) for name, arguments in calls]


def walks(turn, count=25):
    texts = [text for seed in range(count) if (text := wander(turn, seed)) is not None]
    assert len(texts) > count // 2
    return [(text, *read(turn, text)) for text in texts]
