"""Telling a template's family, from its source and from how it writes a past call."""

from tokenwire.markup.families import BUILT_IN, FAMILIES
from tokenwire.markup.family import Family


def is_written_by(family: Family, written_call: str) -> bool:
    return any(marker in written_call for marker in (*family.opens, *family.leads))


def recognise(source: str, written_call: str, width: int = 0) -> Family:
    """Find a template's family. A call that it wrote has the last word, since fine-tunes keep their base's signs."""
    source = source.replace('\\"', '"')
    for family in FAMILIES.values():
        has_signs = all(sign in source for sign in family.signs) and width >= family.least_width
        if has_signs and (not written_call or is_written_by(family, written_call)):
            return family
    return BUILT_IN
