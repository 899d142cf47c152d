"""The ways in which tokenwire and llama-server are set up for a comparison."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

from bench.processes import Server
from bench.servers import OURS, PEER, Settings, running

WITH_DRAFT = f"{OURS} --draft"
NO_SPECULATION = f"{OURS} --no-speculation"
COMPILED = f"{OURS}, compiled engine"
ONE_SLOT = f"{PEER}, 1 slot"
TUNED = f"{PEER}, tuned"
NGRAM = f"{PEER}, tuned, n-gram"
DRAFT = f"{PEER}, tuned, draft model"

Start = Callable[[Settings], AbstractContextManager[Server]]

_NGRAM = (
    "--speculate=ngram_simple",
    "--set=speculative.ngram_simple.size_n=3",
    "--set=speculative.ngram_simple.size_m=7",
)


def tuned(settings: Settings, *flags: str) -> AbstractContextManager[Server]:
    """llama-server with its weights in huge pages, as tokenwire has them by default."""
    return running(PEER, settings, "--no-mmap", *flags, GLIBC_TUNABLES="glibc.malloc.hugetlb=1")


def _drafting(settings: Settings) -> AbstractContextManager[Server]:
    return tuned(
        settings,
        "--speculate=draft_simple",
        f"--set=speculative.draft.mparams.path={json.dumps(str(settings.draft_file))}",
        "--set=speculative.draft.n_max=7",
        "--set=speculative.draft.p_min=0.6",
        *_NGRAM,
    )


SIDES: dict[str, Start] = {
    OURS: lambda settings: running(OURS, settings),
    WITH_DRAFT: lambda settings: running(OURS, settings, f"--draft={settings.draft_file}"),
    NO_SPECULATION: lambda settings: running(OURS, settings, "--no-speculation"),
    COMPILED: lambda settings: running(OURS, settings, TOKENWIRE_ENGINE="compiled"),
    PEER: lambda settings: running(PEER, settings),
    ONE_SLOT: lambda settings: running(PEER, replace(settings, slots=1)),
    TUNED: tuned,
    NGRAM: lambda settings: tuned(settings, *_NGRAM),
    DRAFT: _drafting,
}
