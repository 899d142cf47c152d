"""An API's grammar, as a table of states and events."""

from collections.abc import Mapping
from typing import Generic, TypeVar

from tokenwire.wire.rules import Rule

State = TypeVar("State")
OTHERWISE = "*"


class Grammar(Generic[State]):
    """For each state and event, the next state or the rule that the event breaks there.

    `OTHERWISE` stands for the events that the table has in other rows only.
    """

    def __init__(self, table: Mapping[State, Mapping[str, State | Rule]]) -> None:
        self.events = frozenset(event for row in table.values() for event in row) - {OTHERWISE}
        self._table = {
            state: {event: row[event if event in row else OTHERWISE] for event in self.events}
            for state, row in table.items()
        }

    def step(self, state: State, event: str) -> State | Rule:
        """An event that the table does not know changes nothing."""
        return self._table[state].get(event, state)
