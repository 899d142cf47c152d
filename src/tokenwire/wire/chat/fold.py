"""An exact stream's chunks, folded into the answer that the non-streaming call gives."""

from tokenwire.core.json import Json
from tokenwire.wire.chat.runs import TextConsumer, TextPosition
from tokenwire.wire.errors import StreamError
from tokenwire.wire.merge import JoinedText, merge_delta, merge_latest, value_of

_OF_CHUNKS_ONLY = ("choices", "obfuscation")
_OF_ENTRIES_ONLY = ("delta", "message", "text")


class FoldedChoice:
    def __init__(self) -> None:
        self.message: Json = {}
        self.calls: list[Json] = []
        self.text = JoinedText()
        self._fields: Json = {}

    def add(self, entry: Json, legacy: bool) -> None:
        merge_latest(self._fields, {k: v for k, v in entry.items() if k not in _OF_ENTRIES_ONLY}, per_token=True)
        if legacy:
            self.text.pieces.append(entry["text"])
            return
        delta = entry["delta"]
        if "tool_calls" in delta:
            delta = dict(delta)
            for call in delta.pop("tool_calls"):
                if call["index"] == len(self.calls):
                    self.calls.append({})
                merge_delta(self.calls[call["index"]], {k: v for k, v in call.items() if k != "index"})
        merge_delta(self.message, delta)

    def value(self, legacy: bool) -> Json:
        fields = value_of(self._fields)
        ending = {"logprobs": fields.pop("logprobs", None), "finish_reason": fields.pop("finish_reason", None)}
        body = {"text": self.text.value()} if legacy else {"message": self._message()}
        return {"index": fields.pop("index"), **body, **ending, **fields}

    def _message(self) -> Json:
        message = {"role": "assistant", "content": None, "refusal": None, **value_of(self.message)}
        message["refusal"] = message["refusal"] or None
        if self.calls:
            message["tool_calls"] = value_of(self.calls)
        if not message["content"]:
            # The API takes a message back with null content only beside one of these.
            stands_in = any(message.get(key) for key in ("tool_calls", "function_call", "refusal", "audio"))
            message["content"] = None if stands_in else ""
        return message


class Fold:
    """A sink for the reader that builds the whole answer."""

    def __init__(self) -> None:
        self.choices: dict[int, FoldedChoice] = {}
        self.legacy = False
        self._fields: Json = {}
        self._failure: Json | None = None

    def chunk(self, chunk: Json, raw: bytes | None) -> None:
        self.legacy = chunk["object"] == "text_completion"
        merge_latest(self._fields, {key: value for key, value in chunk.items() if key not in _OF_CHUNKS_ONLY})
        for entry in chunk["choices"]:
            if entry["index"] not in self.choices:
                self.choices[entry["index"]] = FoldedChoice()
            self.choices[entry["index"]].add(entry, self.legacy)

    def run(self, place: TextPosition) -> TextConsumer:
        choice = self.choices[place.choice]
        holder = choice.message if place.call is None else choice.calls[place.call]["function"]
        append = (choice.text if self.legacy else holder[place.field]).pieces.append
        return lambda text, _: append(text)

    def comment(self, line: bytes) -> None:
        pass

    def close(self, failure: Json | None, raw: bytes | None) -> None:
        self._failure = failure

    def snapshot(self) -> Json:
        fields = value_of(self._fields)
        head = {key: fields.pop(key, None) for key in ("id", "object", "created", "model")}
        head["object"] = "text_completion" if self.legacy else "chat.completion"
        for key in ("usage", "system_fingerprint"):
            if fields.get(key, False) is None:  # The schema of a whole answer allows neither to be null.
                del fields[key]
        choices = [self.choices[index].value(self.legacy) for index in sorted(self.choices)]
        return {**head, "choices": choices, **fields}

    def raise_failure(self, cause: Exception | None = None) -> None:
        if self._failure:
            raise StreamError(self._failure["error"], self.snapshot()) from cause

    def result(self, cause: Exception | None = None) -> Json:
        self.raise_failure(cause)
        return self.snapshot()
