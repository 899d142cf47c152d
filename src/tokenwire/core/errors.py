"""Errors that are meant for a person to read."""

SHUTTING_DOWN = "server_shutting_down"
CANCELLED = "cancelled_by_client"


class SetupError(Exception):
    """A command cannot go on. The message is one line that names the cause and, if known, the fix."""


class OutOfMemory(SetupError):
    """A model does not fit. It would, with `shortfall` more bytes."""

    def __init__(self, message: str, shortfall: int) -> None:
        super().__init__(message)
        self.shortfall = shortfall


class ApiError(Exception):
    """A request failed. Each dialect puts this in its own envelope."""

    def __init__(
        self,
        message: str,
        *,
        status: int = 400,
        param: str | None = None,
        code: str | None = None,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.param = param
        self.code = code
        self.retry_after = retry_after


class ContextOverflow(ApiError):
    """A request needs more tokens than the model's context holds. A count is 0 where it is not known."""

    def __init__(
        self, message: str, *, limit: int, prompt_tokens: int, completion_tokens: int = 0, param: str | None = None
    ) -> None:
        super().__init__(message, param=param, code="context_length_exceeded")
        self.limit = limit
        self.prompt_tokens = prompt_tokens
        self.completion_tokens = completion_tokens


def shutting_down() -> ApiError:
    return ApiError("The server is shutting down.", status=503, code=SHUTTING_DOWN)


def unsupported(param: str, message: str) -> ApiError:
    """For a well-formed request that asks for something this server or model cannot do."""
    return ApiError(message, param=param, code="unsupported_parameter")
