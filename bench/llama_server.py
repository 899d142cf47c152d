"""The llama-server embedded in the xllamacpp wheel, as a process: that wheel ships no executable."""

import argparse
import json
import threading
from functools import reduce

import xllamacpp


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    for option in ("--port", "--threads", "--parallel", "--context"):
        parser.add_argument(option, type=int, required=True)
    parser.add_argument("--speculate", action="append", default=[], help="a kind of speculation, as in ngram_simple")
    parser.add_argument("--set", action="append", default=[], help="any field of its parameters, as in a.b=JSON")
    parser.add_argument("--no-mmap", action="store_true")
    args = parser.parse_args()

    params = xllamacpp.CommonParams()
    params.model.path = args.model
    params.port = args.port
    draft = params.speculative.draft
    for cpu in (params.cpuparams, params.cpuparams_batch, draft.cpuparams, draft.cpuparams_batch):
        cpu.n_threads = args.threads
    params.n_parallel = args.parallel
    # llama-server splits its context between the slots.
    params.n_ctx = args.context * args.parallel
    params.ui = False
    params.verbosity = 1  # Errors only.
    if args.no_mmap:
        params.load_mode = xllamacpp.xllamacpp.llama_load_mode.LLAMA_LOAD_MODE_NONE
    if args.speculate:
        kinds = xllamacpp.xllamacpp.common_speculative_type
        params.speculative.types = [kinds[f"COMMON_SPECULATIVE_TYPE_{kind.upper()}"] for kind in args.speculate]
    for name, _, value in (setting.partition("=") for setting in args.set):
        *parents, field = name.split(".")
        setattr(reduce(getattr, parents, params), field, json.loads(value))

    _server = xllamacpp.Server(params)  # Serves from its own threads for as long as it is referenced.
    threading.Event().wait()


if __name__ == "__main__":
    main()
