"""What is known of one block while it is read."""

from dataclasses import dataclass, field

from tokenwire.core.json import Json
from tokenwire.wire.arguments import ArgumentsRepairer
from tokenwire.wire.characters import SurrogateBuffer
from tokenwire.wire.messages.content import Family, parse_input


@dataclass(eq=False)
class Block:
    family: Family
    content: Json
    position: int | None
    characters: SurrogateBuffer
    input: ArgumentsRepairer | None
    """A call's, until it is closed."""
    waiting: list[Json] = field(default_factory=list)
    """Its events, while an earlier block is open."""
    preset: Json | None = None
    """The input or signature that its start had, which counts only if no delta brings one."""
    filled: bool = False
    signed: bool = False
    stop: Json | None = None
    """The server's stop, once that has come."""
    lingers: bool = False
    """Its stop is held."""
    closed: bool = False

    @property
    def whole(self) -> bool:
        """Whether it has what a request that sends it back cannot do without."""
        if self.input:
            return not self.input.empty and parse_input(self.input.text) is not None
        return self.family != "thinking" or self.signed

    @property
    def unsettled(self) -> bool:
        """Whether what comes next may still change its latest events."""
        arguments = self.input
        return self.lingers or bool(arguments and (arguments.in_doubt or (arguments.provisional and self.filled)))
