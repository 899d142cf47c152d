"""The parameters that chat and legacy completions share."""

from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct

from tokenwire.core.json import Json
from tokenwire.core.request import Sampling
from tokenwire.dialects.body import check_others, invalid, typed

MAX_CHOICES = 128
MAX_STOPS = 64
MAX_STOP_LENGTH = 1024

Temperature = Annotated[float, Meta(ge=0, le=2)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Factor = Annotated[float, Meta(ge=0.01, le=10)]
TopLogprobs = Annotated[int, Meta(ge=0, le=20)]
Stop = Annotated[str, Meta(max_length=MAX_STOP_LENGTH)]
Stops = Stop | Annotated[list[Stop], Meta(max_length=MAX_STOPS)]

# Parameters of OpenAI and other servers that would change the answer, each with the values that do not.
_NOT_IMPLEMENTED: dict[str, tuple[Any, ...]] = {
    "audio": (),
    "modalities": (["text"], []),
    "web_search_options": (),
    "verbosity": ("medium",),
    "tools": ([],),
    "functions": ([],),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "response_format": ({"type": "text"},),
    "chat_template_kwargs": ({},),
    "echo": (False,),
    "chat_template": (),
    "documents": ([],),
    "grammar": ("",),
    "json_schema": (),
    "guided_json": (),
    "guided_regex": (),
    "guided_choice": (),
    "guided_grammar": (),
    "structured_outputs": (),
    "min_tokens": (0,),
    "n_predict": (-1,),
    "stop_token_ids": ([],),
    "bad_words": ([],),
    "include_stop_str_in_output": (False,),
    "truncate_prompt_tokens": (),
    "best_of": (1,),
    "use_beam_search": (False,),
    "mirostat": (0,),
    "mirostat_mode": (0,),
    "typical_p": (1,),
    "tfs_z": (1,),
    "top_a": (0,),
    "dry_multiplier": (0,),
    "xtc_probability": (0,),
    "dynatemp_range": (0,),
}
_WITHOUT_EFFECT = {
    *("user", "metadata", "store", "service_tier", "safety_identifier"),
    *("prompt_cache_key", "prompt_cache_retention", "parallel_tool_calls"),
}


class StreamOptions(Struct):
    include_usage: bool | None = None


class _PredictedText(Struct):
    text: str
    type: Literal["text"] = "text"


class _Prediction(Struct):
    content: str | list[_PredictedText]
    type: Literal["content"] = "content"


class SamplingParameters(Struct, kw_only=True):
    temperature: Temperature = 1.0
    top_p: Fraction = 1.0
    top_k: Annotated[int, Meta(ge=-1, lt=2**31)] = 0
    min_p: Fraction = 0.0
    presence_penalty: Penalty = 0.0
    frequency_penalty: Penalty = 0.0
    repetition_penalty: Factor | None = None
    repeat_penalty: Factor = 1.0
    logit_bias: dict[Annotated[int, Meta(ge=0, lt=2**31)], Annotated[float, Meta(ge=-100, le=100)]] = {}
    seed: int | None = None
    ignore_eos: bool = False

    @property
    def sampling(self) -> Sampling:
        return Sampling(
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=max(self.top_k, 0),
            min_p=self.min_p,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            repetition_penalty=self.repetition_penalty or self.repeat_penalty,
            logit_bias=self.logit_bias,
            seed=None if self.seed is None else self.seed % 2**64,
            ignore_eos=self.ignore_eos,
        )


class Parameters(SamplingParameters, kw_only=True):
    model: str
    stream: bool = False
    stream_options: StreamOptions | None = None
    n: Annotated[int, Meta(ge=1, le=MAX_CHOICES)] = 1
    stop: Stops = ""
    prediction: str | _Prediction | None = None

    @property
    def predicted_text(self) -> str | None:
        given = self.prediction.content if isinstance(self.prediction, _Prediction) else self.prediction
        return "".join(part.text for part in given) if isinstance(given, list) else given

    @property
    def include_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)

    @property
    def stops(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop))


P = TypeVar("P", bound=Parameters)


def token_limit(given: int | None, param: str, least: int = 1) -> int | None:
    """The most tokens to generate, or None for no limit. Clients of LM Studio and llama.cpp say that with -1."""
    if given is None or given == -1:
        return None
    if given < least:
        raise invalid(param, f"it must be {least} or more, or -1 for no limit")
    return given


def stated_sampling(body: Json) -> frozenset[str]:
    """The sampling fields that the request sets."""
    names = {"repetition_penalty" if name == "repeat_penalty" else name for name in body if body[name] is not None}
    return frozenset(names.intersection(Sampling.__struct_fields__))


def read_parameters(body: Json, shape: type[P]) -> P:
    """The body as `shape`. Any other field is refused if it would change the answer, and logged if unknown."""
    parameters = typed(body, shape)
    check_others({name: body[name] for name in body if name not in _WITHOUT_EFFECT}, shape, _NOT_IMPLEMENTED)
    return parameters
