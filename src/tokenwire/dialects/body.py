"""Reading a request's fields as types, with errors that name the parameter."""

import re
from itertools import islice
from typing import Any, TypeVar

import msgspec

from tokenwire.core.errors import ApiError, unsupported
from tokenwire.core.json import Json
from tokenwire.core.log import warn_once

T = TypeVar("T")
_LOCATION = re.compile(r"(.*?)(?: - at (?:`key` in )?`\$\.?(.*)`)?", re.DOTALL)
_MISSING = re.compile(r"Object missing required field `(.*)`")


def typed(body: Json, shape: type[T]) -> T:
    """The body as `shape`. A null counts as absent, and `16.0` as the integer that it is."""
    fields = {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in body.items()
        if value is not None
    }
    return convert(fields, shape, "")


def convert(value: Any, shape: type[T], param: str) -> T:
    """`value`, which the request holds at `param`, as `shape`."""
    try:
        return msgspec.convert(value, shape, str_keys=True)
    except msgspec.ValidationError as error:
        match = _LOCATION.fullmatch(str(error))
        assert match
        problem, inner = match[1], (match[2] or "").removesuffix("[...]")
        missing = _MISSING.fullmatch(problem)
        where = ".".join(filter(None, [param, inner, missing and missing[1]])).replace(".[", "[")
        if missing:
            message, code = f"Missing required parameter: '{where}'.", "missing_required_parameter"
        else:
            message = f"Invalid '{where}': {problem[:200]}."
            code = "invalid_type" if ", got `" in problem else "invalid_value"
        raise ApiError(message, param=where, code=code) from None


def invalid(param: str, problem: str) -> ApiError:
    return ApiError(f"Invalid '{param}': {problem}.", param=param, code="invalid_value")


def check_others(body: Json, shape: type[msgspec.Struct], not_implemented: dict[str, tuple[Any, ...]]) -> None:
    """Refuse or report the fields that `shape` lacks.

    `not_implemented` has other servers' parameters that would change the answer, each with the values that do not.
    """
    others = [name for name in body if body[name] is not None and name not in shape.__struct_fields__]
    for name in others:
        if name in not_implemented and body[name] not in not_implemented[name]:
            raise unsupported(name, f"'{name}' is not supported here. Leave it out.")
    report_unknown(set(others) - not_implemented.keys())


def report_unknown(names: set[str]) -> None:
    """Log, once each, the fields that are accepted and have no effect."""
    for name in islice(names, 100):
        warn_once("Ignoring the unknown request field %a", name)
