"""Compiling grammars for the model's vocabulary beside the engine's steps, within a budget of memory."""

from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from tokenwire.local.engine.constraint import CompiledGrammar
from tokenwire.local.grammar.native import compiling_thread
from tokenwire.local.grammar.turn import Grammar

_MEMORY_IN_USE = 384 * 2**20
# A grammar this small never waits for memory.
_SMALL_GRAMMAR = 12 * 2**20
# An agent sends the same tools on every turn.
_CACHED_GRAMMARS = 16
_CACHED_MEMORY = 192 * 2**20


class GrammarReady(NamedTuple):
    """A request's grammar is ready, or has failed. This is posted to the engine's own inbox."""

    group: int
    grammar: Grammar
    matcher: Future[CompiledGrammar]


class CompileQueue:
    """Requests' grammars, from their arrival until the requests end. Only the engine's thread calls this."""

    def __init__(self, compile_grammar: Callable[[str], CompiledGrammar], post: Callable[[GrammarReady], None]) -> None:
        self._compile = compile_grammar
        self._post = post
        # llguidance lets go of the GIL while it compiles, so the running streams do not wait for these.
        self._quick_thread, self._slow_thread = compiling_thread(), compiling_thread()
        self._waiting: dict[int, Grammar] = {}
        self._in_use: dict[int, GrammarReady] = {}
        self._cache: OrderedDict[Grammar, Future[CompiledGrammar]] = OrderedDict()

    def add(self, group: int, grammar: Grammar, *, had_room: bool = False) -> None:
        """A grammar that `had_room` in an earlier worker does not wait for memory again."""
        if had_room:
            self._start(group, grammar)
        else:
            self._waiting[group] = grammar
            self._admit()

    def remove(self, group: int) -> None:
        """Forget a request that has ended. Its grammar is not compiled, unless that has begun."""
        self._waiting.pop(group, None)
        if ended := self._in_use.pop(group, None):
            if not ended.matcher.cancel() and ended.matcher.done():
                self._remember(ended)
            self._admit()

    def _admit(self) -> None:
        for group, grammar in list(self._waiting.items()):
            large = {each.grammar for each in self._in_use.values() if _is_large(each.grammar)}
            fits = sum(each.memory for each in large | {grammar}) <= _MEMORY_IN_USE
            if fits or not large or not _is_large(grammar):
                self._start(group, self._waiting.pop(group))

    def _start(self, group: int, grammar: Grammar) -> None:
        thread = self._slow_thread if grammar.slow else self._quick_thread
        matcher = self._finished(grammar) or thread.submit(self._compile, grammar.source)
        compiled = self._in_use[group] = GrammarReady(group, grammar, matcher)
        # The callback must not hold the future: that cycle would keep the matcher until a garbage collection.
        compiled.matcher.add_done_callback(lambda done: self._post(GrammarReady(group, grammar, done)))

    def _finished(self, grammar: Grammar) -> Future[CompiledGrammar] | None:
        shared = (each.matcher for each in self._in_use.values() if each.grammar == grammar and each.matcher.done())
        return self._cache.get(grammar) or next(shared, None)

    def _remember(self, compiled: GrammarReady) -> None:
        cache = self._cache
        cache[compiled.grammar] = compiled.matcher
        cache.move_to_end(compiled.grammar)
        while len(cache) > _CACHED_GRAMMARS or sum(grammar.memory for grammar in cache) > _CACHED_MEMORY:
            cache.popitem(last=False)


def _is_large(grammar: Grammar) -> bool:
    return grammar.memory > _SMALL_GRAMMAR
