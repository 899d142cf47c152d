"""The llama-server embedded in the xllamacpp wheel, as a process: that wheel ships no executable."""

import argparse
import threading

import xllamacpp


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    for option in ("--port", "--threads", "--parallel", "--context"):
        parser.add_argument(option, type=int, required=True)
    args = parser.parse_args()

    params = xllamacpp.CommonParams()
    params.model.path = args.model
    params.port = args.port
    params.cpuparams.n_threads = args.threads
    params.cpuparams_batch.n_threads = args.threads
    params.n_parallel = args.parallel
    # llama-server splits its context between the slots.
    params.n_ctx = args.context * args.parallel
    params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_ENABLED
    params.ui = False
    params.verbosity = 1  # Errors only.

    _server = xllamacpp.Server(params)  # Serves from its own threads for as long as it is referenced.
    threading.Event().wait()


if __name__ == "__main__":
    main()
