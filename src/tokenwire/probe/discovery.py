"""Finding out which model to ask, which APIs the endpoint has, and how each wants to be asked."""

from contextlib import suppress
from typing import NamedTuple

from tokenwire.core.errors import SetupError
from tokenwire.probe.apis import CHAT, MESSAGES, dig
from tokenwire.probe.endpoint import Endpoint, RecordedReply, TurnedAway
from tokenwire.probe.subject import Subject
from tokenwire.wire.values import excerpt

_NO_SUCH_ROUTE = (404, 405, 501)


class Refusal(NamedTuple):
    """Why an API cannot be probed."""

    reason: str
    absent: bool
    """The endpoint plainly does not have the API."""


async def first_model(endpoint: Endpoint) -> str:
    """The first model that the server lists. One that is known not to chat is the last choice."""
    try:
        reply = await endpoint.send("/models")
    except TurnedAway:
        if not endpoint.address.authorization:
            raise
        reply = None
    if reply is None or reply.status in (400, 403):  # Anthropic's list wants Anthropic's headers.
        reply = await endpoint.send("/models", messages=True, key_header=True)
    listed = dig(reply.json(), "data")
    chatting = [each for each in listed if dig(each, "chat") is not False] if isinstance(listed, list) else []
    model = dig(chatting or listed, 0, "id")
    if reply.status == 200 and isinstance(model, str) and model:
        return model
    problem = "lists no model" if reply.status == 200 else f"answered {reply.describe().rstrip('.')}"
    raise SetupError(f"{endpoint.address}/models {problem}. Check the URL, or give --model.")


async def warm_up(subject: Subject) -> Refusal | None:
    """Load the model, and learn which spelling of a request it takes in the subject's API."""
    address = subject.endpoint.address
    try:
        reply = await _accepted_key(subject)
    except TurnedAway as refusal:  # Some servers answer so for a route that they do not know.
        return Refusal(str(refusal), absent=False)
    if reply.status == 200:
        if reply.dropped or any(sign in reply.body for sign in subject.api.signs):
            return None
        # A web page, an error sent as a 200, or another API's answer.
        answers = "completions" if subject.api is CHAT else subject.api.name
        return Refusal(f"{address} does not answer with {answers}: {excerpt(reply.body)!r}", absent=True)
    if subject.api is CHAT and reply.status in (400, *_NO_SUCH_ROUTE) and await _has_legacy(subject):
        subject.no_chat = f"chat is refused with {reply.describe()}"
        return None
    reason = f"{address}{subject.api.route} would not run {excerpt(subject.model)!r}: {reply.describe()}"
    return Refusal(reason, absent=reply.status in _NO_SUCH_ROUTE)


async def _has_legacy(subject: Subject) -> bool:
    try:
        return (await subject.send(subject.legacy())).status == 200
    except TurnedAway:
        return False


async def _accepted_key(subject: Subject) -> RecordedReply:
    """Servers take the key for Messages as `x-api-key` or as a bearer token, so a refusal of one gets the other."""
    if subject.api is MESSAGES and subject.endpoint.address.authorization:
        with suppress(TurnedAway):
            if (reply := await _accepted_spelling(subject)).status not in (400, 403):
                return reply
        subject.key_header = not subject.key_header
    return await _accepted_spelling(subject)


async def _accepted_spelling(subject: Subject) -> RecordedReply:
    reply = await subject.send(subject.chat(stream=True))
    while _adapt(subject, reply):
        reply = await subject.send(subject.chat(stream=True))
    return reply


def _adapt(subject: Subject, reply: RecordedReply) -> bool:
    if reply.status not in (400, 422):
        return False
    names_limit = b"max_tokens" in reply.body or b"max_completion_tokens" in reply.body
    if subject.api is CHAT and subject.limit_field == "max_tokens" and names_limit:
        subject.limit_field = "max_completion_tokens"
    elif subject.greedy and b"temperature" in reply.body:
        subject.greedy = False
    else:
        return False
    return True
