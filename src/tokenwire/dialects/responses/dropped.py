"""Telling the log what translation leaves out."""

import logging

log = logging.getLogger("tokenwire")
_reported: set[tuple[str, str]] = set()


def report_dropped(what: str, name: str) -> None:
    """Once each, and so many at most that no request can flood the log."""
    if (entry := (what, name[:60])) not in _reported and len(_reported) < 100:
        _reported.add(entry)
        log.warning("Responses: leaving out %s %a, which cannot be used here", *entry)
