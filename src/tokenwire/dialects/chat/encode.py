"""Events as a chat completion, streamed or whole."""

from collections.abc import Sequence

from tokenwire.core import events
from tokenwire.core.answer import Choice
from tokenwire.core.json import Json
from tokenwire.core.request import Conversation, Request
from tokenwire.dialects.base import Options
from tokenwire.dialects.chunks import ChunkEncoder, logprob_entries


def _entry(index: int, delta: Json, logprobs: Json | None = None, reason: str | None = None) -> Json:
    return {"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": reason}


class ChatEncoder(ChunkEncoder):
    id_prefix = "chatcmpl-"
    chunk_object = "chat.completion.chunk"
    whole_object = "chat.completion"

    def __init__(self, request: Request, options: Options, include_usage: bool, functions: bool, model: str) -> None:
        """`functions`: the request used the API from before tools, and its answer must too."""
        super().__init__(request, options, include_usage, model)
        assert isinstance(request.input, Conversation)
        self._functions = functions
        self._named = bool(request.input.named_tool)
        # Content is null beside calls, and a stream can turn null into text but not back.
        self._may_call = bool(request.input.callable_tools)
        self._kinds: dict[int, events.PartKind] = {}
        self._calls = [0] * request.n
        self._answered: set[int] = set()

    def _streamed_choices(self, batch: list[events.Event]) -> list[Json]:
        entries = []
        for event in batch:
            match event:
                case events.PartDelta():
                    entries.append(_entry(event.choice, self._delta(event), self._logprobs(event.logprobs)))
                case events.Started():
                    # All choices open at once: some SDKs stop when the ones they have seen have ended.
                    opening = {"role": "assistant", "content": None if self._may_call else "", "refusal": None}
                    entries += [_entry(index, opening, self._logprobs(())) for index in range(self._request.n)]
                case events.PartStarted(choice, kind):
                    self._kinds[choice] = kind
                    if kind != "reasoning":
                        self._answered.add(choice)
                    if kind == "tool_call":
                        self._calls[choice] += 1
                        function = {"name": event.name, "arguments": ""}
                        entries.append(
                            _entry(choice, self._call_delta(choice, function, id=event.call_id, type="function"))
                        )
                case events.ChoiceFinished(choice):
                    if self._may_call and choice not in self._answered:
                        entries.append(_entry(choice, {"content": ""}))
                    entries.append(_entry(choice, {}, reason=self._reason(event)))
        return entries

    def _delta(self, event: events.PartDelta) -> Json:
        kind = self._kinds[event.choice]
        if kind == "tool_call":
            return self._call_delta(event.choice, {"arguments": event.text})
        return {{"text": "content", "refusal": "refusal"}.get(kind, self._options.reasoning_field): event.text}

    def _call_delta(self, choice: int, function: Json, **opening: str) -> Json:
        if self._functions:
            return {"function_call": function}
        return {"tool_calls": [{"index": self._calls[choice] - 1, **opening, "function": function}]}

    def _reason(self, finish: events.ChoiceFinished) -> str:
        if finish.reason != "tool_calls":
            return finish.reason
        return "stop" if self._named else "function_call" if self._functions else "tool_calls"

    def _whole_choice(self, choice: Choice) -> Json:
        calls = [
            {"id": part.call_id, "type": "function", "function": {"name": part.name, "arguments": part.text}}
            for part in choice.parts
            if part.kind == "tool_call"
        ]
        refusal = choice.text("refusal") or None
        content = choice.text() or (None if calls or refusal else "")
        message: Json = {"role": "assistant", "content": content, "refusal": refusal}
        if reasoning := choice.text("reasoning"):
            message[self._options.reasoning_field] = reasoning
        if calls:
            message |= {"function_call": calls[0]["function"]} if self._functions else {"tool_calls": calls}
        reason = choice.finish and self._reason(choice.finish)
        return {"message": message, "logprobs": self._logprobs(choice.logprobs), "finish_reason": reason}

    def _logprobs(self, tokens: Sequence[events.TokenLogprob]) -> Json | None:
        return None if self._request.top_logprobs is None else {"content": logprob_entries(tokens), "refusal": None}
