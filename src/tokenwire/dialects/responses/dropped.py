"""Telling the log what translation leaves out."""

import logging
from functools import lru_cache

log = logging.getLogger("tokenwire")


@lru_cache(maxsize=256)
def _log_once(what: str, name: str) -> None:
    log.warning("Responses: leaving out %s %a, which cannot be used here", what, name)


def report_dropped(what: str, name: str) -> None:
    _log_once(what, name[:60])
