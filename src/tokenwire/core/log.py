"""The package's logger, and warnings that are worth saying only once."""

import logging
from collections import defaultdict

log = logging.getLogger("tokenwire")

_MOST_PER_MESSAGE = 100
_LONGEST_VALUE = 80
_said: defaultdict[str, set[tuple[str, ...]]] = defaultdict(set)


def warn_once(message: str, *values: str) -> None:
    """Log a warning the first time that it comes with these values.

    `message` is a fixed format, and takes a caller's text with `%a`. No request can flood the log through it.
    """
    said, values = _said[message], tuple(value[:_LONGEST_VALUE] for value in values)
    if values not in said and len(said) < _MOST_PER_MESSAGE:
        said.add(values)
        log.warning(message, *values)
