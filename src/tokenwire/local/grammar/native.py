"""What llguidance's native code is given to work with. Only child processes import this."""

import threading
from concurrent.futures import ThreadPoolExecutor

from llguidance import LLParserLimits, LLTokenizer

STACK_BYTES = 192 * 2**20
BYTE_TOKENIZER = LLTokenizer("byte")

# A native call cannot be interrupted, so these bound the work of a mask. The defaults are lower for items,
# and give up in mid-answer on an object of 500 optional keys.
LIMITS = LLParserLimits(max_items_in_row=100_000, step_max_items=500_000, verbose_errors=False)


def compiling_thread() -> ThreadPoolExecutor:
    """Start a thread with a stack deep enough for llguidance, which recurses along references."""
    usual = threading.stack_size(STACK_BYTES)
    try:
        executor = ThreadPoolExecutor(1)
        executor.submit(lambda: None)  # The thread starts with its first task.
    finally:
        threading.stack_size(usual)
    return executor
