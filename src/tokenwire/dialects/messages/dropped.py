"""The log of what translation leaves out."""

import logging
from functools import lru_cache

log = logging.getLogger("tokenwire")


def report_dropped(what: str, name: str) -> None:
    _report_once(what, name[:60])


@lru_cache(maxsize=256)
def _report_once(what: str, name: str) -> None:
    log.warning("Dropping the %s %a from Messages requests: it has no equivalent here", what, name)
