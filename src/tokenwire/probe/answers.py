"""Probes of what the answers say. The wire rules judge the shape of each one on its way here."""

from tokenwire.core.text import common_length
from tokenwire.probe import rules
from tokenwire.probe.apis import dig
from tokenwire.probe.subject import ProbeAnswer, ProbeRefused, Skip, Subject
from tokenwire.wire.rules import TOOL_CHOICE_IGNORED

REPLACEMENT = "\ufffd"
# Rare enough that most vocabularies spell each with several tokens.
RARE_CHARACTERS = "🦜 🦩 🪐"
WEATHER_TOOL = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Get the weather in a city.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
            "required": ["city"],
        },
    },
}


async def shape(subject: Subject) -> None:
    await subject.streamed(subject.chat())


async def usage(subject: Subject) -> None:
    answer = await subject.streamed(subject.chat(tokens=4, stream_options={"include_usage": True}))
    counts = [dig(answer.whole, "usage", f"{kind}_tokens") for kind in ("prompt", "completion", "total")]
    # A larger total is no fault: some servers count hidden reasoning there alone.
    if all(isinstance(count, int) for count in counts) and counts[0] + counts[1] > counts[2]:
        subject.note(rules.USAGE_WRONG, "{} + {} tokens, and a total of {}".format(*counts))


async def stream_against_whole(subject: Subject) -> None:
    request = subject.chat()
    whole, streamed = await subject.unstreamed(request), await subject.streamed(request)
    expected, text = whole.text(), streamed.choice("message", "content") or ""
    if (text, streamed.finish) == (expected, whole.finish):
        return
    if not subject.greedy or (await subject.unstreamed(request)).text() != expected:
        raise Skip("the text differs between non-streamed calls too")
    if ((await subject.streamed(request)).choice("message", "content") or "") != text:
        raise Skip("the text differs between streamed calls too")
    if text == expected:
        subject.note(rules.STREAM_DIFFERS, f"streamed {streamed.finish!r}, not streamed {whole.finish!r}")
    elif _is_damage(text, expected, both_cut=streamed.finish == whole.finish == "length"):
        start = max(common_length(text, expected) - 15, 0)
        subject.note(rules.STREAM_DIFFERS, f"streamed {text[start:][:40]!r}, not streamed {expected[start:][:40]!r}")
    else:
        raise Skip("the texts start alike and then diverge, as rounding can make them")


def _is_damage(text: str, expected: str, *, both_cut: bool) -> bool:
    """Whether a difference is more than one token tipping the other way, after which all the rest changes."""
    start, end = common_length(text, expected), common_length(text[::-1], expected[::-1])
    lost_or_doubled = both_cut and start + end >= min(len(text), len(expected))
    return start == 0 or lost_or_doubled or "".join(text.split()) == "".join(expected.split())


async def legacy(subject: Subject) -> None:
    await subject.streamed(subject.legacy())
    await subject.unstreamed(subject.legacy())


async def forced_tool(subject: Subject) -> None:
    named = {"type": "function", "function": {"name": "get_weather"}}
    request = subject.chat("What is the weather in Paris?", 64, tools=[WEATHER_TOOL], tool_choice=named)
    try:
        answer = await subject.streamed(request)
    except ProbeRefused:  # Some servers can force a call, but not by name.
        request["tool_choice"] = "required"
        answer = await subject.streamed(request)
    if answer.choice("message", "tool_calls"):
        await subject.unstreamed(request)
        return
    text = answer.text()
    if answer.finish == "length" and text.lstrip().startswith(("{", "[", "<")):
        raise Skip("the model ran out of tokens in what may be a call")
    subject.note(TOOL_CHOICE_IGNORED, f"no call, and the text {text[:60]!r}")


async def several_choices(subject: Subject) -> None:
    # Some servers refuse several greedy choices.
    await subject.streamed(subject.chat(tokens=4, n=2, temperature=1))


async def logprobs(subject: Subject) -> None:
    answer = await subject.streamed(subject.chat(tokens=4, logprobs=True, top_logprobs=2))
    answer.text()  # Reasoning has no logprobs.
    if not answer.choice("logprobs", "content"):
        subject.note(rules.LOGPROBS_IGNORED, "text with no logprobs")
    elif not answer.choice("logprobs", "content", 0, "top_logprobs"):
        subject.note(rules.LOGPROBS_IGNORED, "logprobs with no top_logprobs")


async def stop_string(subject: Subject) -> None:
    unstopped = (await subject.streamed(subject.chat())).text()
    space = unstopped.find(" ", len(unstopped) // 3 + 2)
    # Across a space, so that it spans tokens and the server must hold text back.
    stop = unstopped[space - 2 : space + 3]
    before = unstopped.partition(stop)[0] if space > 0 else ""
    if not before.strip():
        raise Skip("the model's text is too short to take a stop string from")
    answer = await subject.streamed(subject.chat(stop=[stop]))
    _judge_stop(subject, answer, before, stop)


def _judge_stop(subject: Subject, answer: ProbeAnswer, before: str, stop: str) -> None:
    text = answer.text()
    if text.strip() == before.strip():
        if answer.finish != "stop":
            subject.note(rules.STOP_IGNORED, f"the finish reason {answer.finish!r} at the stop string {stop!r}")
    elif answer.finish == "stop" and text.startswith(before) and stop.startswith(text[len(before) :]):
        subject.note(rules.STOP_LEAKED, f"text that ends in {text[-30:]!r}, with the stop string {stop!r}")
    elif stop in text:
        subject.note(rules.STOP_IGNORED, f"text that goes on past the stop string {stop!r}")
    else:
        raise Skip("the model took another path, and never wrote the stop string")


async def split_characters(subject: Subject) -> None:
    request = subject.chat(f"Repeat this: {RARE_CHARACTERS}", 24)
    # An example turn, without which the smallest models describe the characters in words.
    request["messages"][:0] = [
        {"role": "user", "content": f"Repeat this: {RARE_CHARACTERS[::-1]}"},
        {"role": "assistant", "content": RARE_CHARACTERS[::-1]},
    ]
    # The token limit may fall inside the last character.
    expected = (await subject.unstreamed(request)).text().rstrip(REPLACEMENT)
    if not _has_wide(expected) or REPLACEMENT in expected:
        raise Skip("the model would not write an emoji")
    text = (await subject.streamed(request)).choice("message", "content") or ""
    if _has_wide(text) and REPLACEMENT not in text.rstrip(REPLACEMENT):
        return
    if _ascii_words(text) != _ascii_words(expected):
        raise Skip("the model wrote something else when streaming")
    subject.note(rules.CHARACTER_BROKEN, f"streamed {text[:40]!r}, not streamed {expected[:40]!r}")


def _has_wide(text: str) -> bool:
    return any(ord(character) > 0xFFFF for character in text)


def _ascii_words(text: str) -> list[bytes]:
    return text.encode("ascii", "ignore").split()
