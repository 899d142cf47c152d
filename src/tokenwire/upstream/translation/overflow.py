"""Recognising a full context in an upstream's error. Agents compact their history on it, and no two servers agree."""

import re

from tokenwire.core.errors import ContextOverflow
from tokenwire.core.json import Json
from tokenwire.wire.values import integer

# `#` is a count. The first row that matches gives all that it names, so the fuller wordings come first.
_WORDINGS = (
    r"exceed context limit: #prompt \+ #completion > #limit",  # Anthropic
    r"too long: #prompt tokens > #limit",  # Anthropic
    r"max_new_tokens` must be <= #limit\. Given: #prompt `inputs` tokens and #completion",  # TGI, Together
    r"`inputs` tokens \+ `max_new_tokens` must be <= #limit",  # TGI
    r"`inputs` must have less than #limit tokens\. Given: #prompt",  # TGI
    r"input token count \(?#prompt\)? exceeds the maximum number of tokens allowed \(?#limit",  # Gemini
    r"input token count is #prompt but model only supports up to #limit",  # Vertex
    r"input token count exceeds the maximum(?: number of tokens allowed \(?#limit)?",  # Gemini
    r"maximum prompt length is #limit(?: but the request contains #prompt)?",  # xAI
    r"input length \(#prompt tokens\) exceeds the maximum allowed length \(#limit",  # SGLang
    r"prompt \(length #prompt\) is longer than the maximum model length of #limit",  # vLLM
    r"keep the first #prompt tokens when context .{0,80}context length of only #limit",  # LM Studio
    r"n_keep\W{1,3}#prompt\)? >= n_ctx\W{1,3}#limit",  # LM Studio
    r"prompt contains #prompt tokens.{0,60}too large for model with #limit maximum context",  # Mistral
    r"current length is #prompt while limit is #limit",  # Cerebras
    r"exceeded model token limit(?:: #limit)?",  # Moonshot
    r"prompt token count of #prompt exceeds the limit of #limit",  # Copilot
    r"input tokens exceed the configured limit of #limit tokens(?:\. your messages resulted in #prompt)?",  # OpenAI
    r"range of input length should be \[1, #limit",  # DashScope
    r"#prompt(?: tokens)?\)? (?:exceeds?|is longer than) [a-z' ]{0,30}(?:context|input) \w+ (?:of |\()?#limit",
    r"(?:maximum context length|context length is only|configured context size)(?: is| of)? \(?#limit",
    r"exceed(?:s|ed)? (?:the |this )?(?:model'?s? )?(?:available |max(?:imum)? |allowed |configured )?context\b",
    r"maximum context length|(?:longer|greater) than [a-z' ]{0,20}context",
    r"context[ _](?:length|window|size)[ _](?:has been |is )?exceed|exceed_context|reached context length",
    r"(?:prompt|input)(?: is)? too long|(?:prompt|input) exceeds [a-z ]{0,30}length|reduce the length of the messages",
)
# Servers that follow OpenAI's wording give the other two counts in a later sentence, in any order.
_COUNTS = (
    r"(?:resulted in|prompt has|you passed) (?:about )?#prompt tokens",
    r"\b#prompt (?:in the messages|in your prompt|input tokens|of text input|tokens from the input)",
    r"\b#completion (?:in the completion|in the output|output tokens|(?:tokens )?for the completion)",
    r"too large: #completion",
)
_RATE_LIMIT = re.compile(r"rate.?limit|per (?:min|hour|day)|throttl|quota", re.IGNORECASE)
# A shorter history is no cure for a limit that is out of range by itself.
_LIMIT_ALONE = re.compile(r"max_(?:\w+_)?tokens[\W\d]{1,20}(?:is too large|must|cannot|should|exceeds)", re.IGNORECASE)
_PROMPT = re.compile(r"\b(?:prompt|inputs?|messages)\b", re.IGNORECASE)
_ECHOED_REQUEST = re.compile(r"""['"]input\\?['"]:""")
_LONGEST_TEXT = 4000


def _compiled(rows: tuple[str, ...]) -> list[re.Pattern[str]]:
    count = r"(?P<\1>\\d{1,12}+(?:,\\d{3}){0,3})"
    return [re.compile(re.sub(r"#(prompt|completion|limit)", count, row), re.IGNORECASE) for row in rows]


_WORDING_PATTERNS, _COUNT_PATTERNS = _compiled(_WORDINGS), _compiled(_COUNTS)


def read_overflow(error: Json, status: int, message: str = "", param: str | None = None) -> ContextOverflow | None:
    """The overflow that OpenAI's error object reports, if it does. `message` and `param` are what a caller is told."""
    # OpenRouter keeps the provider's own error under `metadata`.
    raw = metadata.get("raw") if isinstance(metadata := error.get("metadata"), dict) else None
    said = (error.get("code"), error.get("type"), error.get("message"), raw)
    text = " ".join(each[:_LONGEST_TEXT] for each in said if isinstance(each, str))
    text = _ECHOED_REQUEST.split(text, maxsplit=1)[0]
    wording = next(filter(None, (pattern.search(text) for pattern in _WORDING_PATTERNS)), None)
    if wording is None or _RATE_LIMIT.search(text) or (_LIMIT_ALONE.search(text) and not _PROMPT.search(text)):
        return None
    # llama-server has fields for two of them.
    counts = {"limit": integer(error.get("n_ctx")) or 0, "prompt": integer(error.get("n_prompt_tokens")) or 0}
    for found in filter(None, (*(pattern.search(text) for pattern in _COUNT_PATTERNS), wording)):
        counts |= {name: int(digits.replace(",", "")) for name, digits in found.groupdict().items() if digits}
    if status == 429 and not counts["limit"]:
        return None  # Rate limits ask for a shorter prompt too.
    return ContextOverflow(
        message,
        limit=counts["limit"],
        prompt_tokens=counts["prompt"],
        completion_tokens=counts.get("completion", 0),
        param=param,
    )
