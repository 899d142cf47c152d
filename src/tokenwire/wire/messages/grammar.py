"""The order of a Messages stream's events."""

from enum import Enum, auto

from tokenwire.wire.blocks.grammar import OTHERWISE, Grammar
from tokenwire.wire.messages import rules


class State(Enum):
    UNSTARTED = auto()
    BETWEEN_BLOCKS = auto()
    IN_BLOCK = auto()
    STOPPING = auto()
    STOPPED = auto()


GRAMMAR = Grammar[State](
    {
        State.UNSTARTED: {
            "message_start": State.BETWEEN_BLOCKS,
            "ping": rules.PING_EARLY,
            OTHERWISE: rules.START_MISSING,
        },
        State.BETWEEN_BLOCKS: {
            "content_block_start": State.IN_BLOCK,
            "message_delta": State.STOPPING,
            "ping": State.BETWEEN_BLOCKS,
            "message_start": rules.START_REPEATED,
            "content_block_delta": rules.BLOCK_START_MISSING,
            "content_block_stop": rules.BLOCK_STOP_STRAY,
            "message_stop": rules.STOP_REASON_MISSING,
        },
        State.IN_BLOCK: {
            "content_block_delta": State.IN_BLOCK,
            "content_block_stop": State.BETWEEN_BLOCKS,
            "ping": State.IN_BLOCK,
            "message_start": rules.START_REPEATED,
            OTHERWISE: rules.BLOCK_LEFT_OPEN,
        },
        State.STOPPING: {
            "message_stop": State.STOPPED,
            "ping": State.STOPPING,
            "message_start": rules.START_REPEATED,
            "message_delta": rules.DELTA_REPEATED,
            OTHERWISE: rules.STOP_REASON_EARLY,
        },
    }
)
"""`STOPPED` has no row: what follows the last event is read alike in every API."""
