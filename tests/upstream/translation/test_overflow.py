"""Each server's words for a full context, and the errors that only look like them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenwire.core.errors import ContextOverflow
from tokenwire.upstream.envelopes import with_overflow_marked
from tokenwire.upstream.translation.failures import api_error
from tokenwire.wire.failures import error_object

MAXIMUM = "This model's maximum context length is 100 tokens. However, "
BOTH, SUM, LIMIT, NONE = (100, 120, 0), (100, 40, 90), (100, 0, 0), (0, 0, 0)
OVERFLOWS = [
    ("OpenAI", MAXIMUM + "your messages resulted in 120 tokens. Please reduce the length of the messages.", BOTH),
    ("DeepSeek", MAXIMUM + "you requested 130 tokens (40 in the messages, 90 in the completion).", SUM),
    ("OpenAI", MAXIMUM + "you requested 130 tokens (40 in your prompt; 90 for the completion).", SUM),
    ("OpenAI", "Your input exceeds the context window of this model.", NONE),
    ("OpenAI", "Input tokens exceed the configured limit of 100 tokens. Your messages resulted in 120 tokens.", BOTH),
    ("OpenAI", {"message": "No.", "code": "context_length_exceeded"}, NONE),
    ("Anthropic", "prompt is too long: 120 tokens > 100 maximum", BOTH),
    ("Anthropic", "input length and `max_tokens` exceed context limit: 40 + 90 > 100, decrease input length", SUM),
    ("vLLM", MAXIMUM + "you requested 90 output tokens and your prompt contains at least 40 input tokens", SUM),
    (
        "vLLM",
        "'max_tokens' or 'max_completion_tokens' is too large: 90. This model's maximum context length is 100 tokens "
        "and your request has 40 input tokens (90 > 100 - 40).",
        SUM,
    ),
    ("vLLM", "The decoder prompt (length 120) is longer than the maximum model length of 100.", BOTH),
    ("vLLM", "Input length (120) exceeds model's maximum context length (100).", BOTH),
    ("SGLang", "The input (120 tokens) is longer than the model's context length (100 tokens).", BOTH),
    ("SGLang", "Input length (120 tokens) exceeds the maximum allowed length (100 tokens).", BOTH),
    (
        "SGLang",
        "Requested token count exceeds the model's maximum context length of 100 tokens. You requested a total of "
        "130 tokens: 40 tokens from the input messages and 90 tokens for the completion.",
        SUM,
    ),
    ("llama-server", "request (120 tokens) exceeds the available context size (100 tokens), try increasing it", BOTH),
    ("llama-server", {"message": "", "type": "exceed_context_size_error", "n_ctx": 100, "n_prompt_tokens": 120}, BOTH),
    ("llama-server", "Context size has been exceeded.", NONE),
    (
        "LM Studio",
        "Trying to keep the first 120 tokens when context the overflows. However, the model is loaded with context "
        "length of only 100 tokens, which is not enough.",
        BOTH,
    ),
    ("LM Studio", "the initial prompt is greater than the context length (n_keep: 120 >= n_ctx: 100).", BOTH),
    ("LM Studio", "The number of tokens to keep from the initial prompt is greater than the context length.", NONE),
    ("LM Studio", "Cannot truncate prompt with n_keep (120) >= n_ctx (100)", BOTH),
    ("LM Studio", "Input length 120 exceeds context length 100", BOTH),
    ("Gemini", "The input token count (120) exceeds the maximum number of tokens allowed (100).", BOTH),
    ("Gemini", "The input token count exceeds the maximum number of tokens allowed 100.", LIMIT),
    ("xAI", "This model's maximum prompt length is 100 but the request contains 120 tokens.", BOTH),
    ("Ollama", "prompt too long; exceeded max context length by 20 tokens", NONE),
    ("TGI", "`inputs` tokens + `max_new_tokens` must be <= 100. Given: 40 `inputs` tokens and 90 `max_new", SUM),
    ("TGI", "Input validation error: `inputs` must have less than 100 tokens. Given: 120", BOTH),
    ("Mistral", "Prompt contains 120 tokens and 0 draft tokens, too large for model with 100 maximum context", BOTH),
    ("Groq", "Please reduce the length of the messages or completion.", NONE),
    ("Cerebras", "Please reduce the length of the messages. Current length is 120 while limit is 100", BOTH),
    ("OpenRouter", MAXIMUM + "you requested about 130 tokens (40 of text input, 90 in the output).", SUM),
    (
        "OpenRouter",
        {"message": "Provider returned error", "metadata": {"raw": "prompt is too long: 120 tokens > 100 maximum"}},
        BOTH,
    ),
    ("Bedrock", "Input is too long for requested model.", NONE),
    ("Moonshot", "Invalid request: Your request exceeded model token limit: 100 (requested: 130)", LIMIT),
    ("Copilot", "prompt token count of 120 exceeds the limit of 100", BOTH),
    ("MiniMax", "invalid params, context window exceeds limit", NONE),
    ("DashScope", "Range of input length should be [1, 100]", LIMIT),
    ("any", "The input exceeds the model's maximum context length of 131,072 tokens.", (131072, 0, 0)),
]
OTHERS = [
    "Request too large for model on tokens per minute (TPM): Limit 100, Requested 120, please reduce your message size",
    "Rate limit reached. Please reduce the length of the messages.",
    "Too many tokens, please wait before trying again.",
    "You exceeded your current quota: input token count exceeds the maximum",
    "max_tokens is too large: 9000. This model supports at most 4096 completion tokens, whereas you provided 9000.",
    "max_tokens must be at most 4096, got 9000 instead",
    "`max_tokens` must be less than or equal to `8192`, which is less than the `context_window` for this model",
    "max_tokens (9000) exceeds the maximum context length of 4096",
    "Range of max_tokens should be [1, 8192]",
    "Invalid 'tools[0].name': string too long.",
    "context deadline exceeded",
    "Timeout exceeded while the context was loading",
    "[{'type': 'extra_forbidden', 'loc': ('body', 'x'), 'input': 'Why is my prompt too long?'}]",
]


@pytest.mark.parametrize(("server", "said", "counts"), OVERFLOWS)
@pytest.mark.parametrize("status", [400, 413, 500, None])
def test_an_overflow_has_its_counts_whatever_its_status(server, said, counts, status):
    error = api_error(error_object(said), status, [], str)
    assert isinstance(error, ContextOverflow)
    assert (error.status, error.limit, error.prompt_tokens, error.completion_tokens) == (400, *counts)


@pytest.mark.parametrize("said", OTHERS)
def test_another_error_stays_what_it_is(said):
    error = api_error(error_object(said), 413, [], str)
    assert (error.status, error.code, error.message) == (413, None, said)
    body = json.dumps({"error": {"message": said}}).encode()
    assert with_overflow_marked("chat", body) is body


def test_a_429_is_an_overflow_only_if_it_names_the_limit():
    assert api_error(error_object("Please reduce the length of the messages."), 429, [], str).status == 429
    assert api_error(error_object(MAXIMUM + "you sent more."), 429, [], str).status == 400


def test_a_relayed_overflow_gets_the_code_and_keeps_the_rest():
    error = {"message": "the request exceeds the available context size", "code": 400, "n_ctx": 100}
    coded = with_overflow_marked("chat", json.dumps({"error": error, "id": "a"}).encode())
    assert json.loads(coded) == {"error": error | {"code": "context_length_exceeded"}, "id": "a"}
    assert with_overflow_marked("chat", coded) is coded


@given(st.binary(max_size=20) | st.sampled_from([b"[]", b'{"error":1}', b'{"error":{"message":[]}}', b"[" * 60_000]))
def test_any_other_body_is_left_alone(body):
    assert with_overflow_marked("chat", body) is body
