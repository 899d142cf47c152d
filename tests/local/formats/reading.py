"""The name under which the tests of chat templates import the parser's reader."""

from tests.markup.reading import read

__all__ = ["read"]
