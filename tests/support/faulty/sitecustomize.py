"""Faults at exact places in a worker that has this folder on its PYTHONPATH.

A worker stops where the file `$STOP_AT` says: before the step after so many tokens of an answer. It then waits to be
killed. A request with the seed 13 is poison: its sixth token ends every worker.
"""

import os
import signal
import sys
from pathlib import Path

if "tokenwire.local.engine" in sys.orig_argv:
    from tokenwire.local.engine.job import Job

    advance, stop_at = Job.advance, Path(os.environ["STOP_AT"])

    def faulty(job, feed, rows, deadline):
        generated = len(job.sequence.tokens) - job.prompt_length
        if job._submit.sampling.seed == 13 and generated >= 5:
            os._exit(13)
        if stop_at.exists() and generated >= int(stop_at.read_text()):
            stop_at.unlink()
            os.kill(os.getpid(), signal.SIGSTOP)
        # With no time for a draft, it cannot leap over the place.
        return advance(job, feed, rows, 0 if stop_at.exists() else deadline)

    Job.advance = faulty
