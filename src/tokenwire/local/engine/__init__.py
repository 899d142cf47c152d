"""The worker process: scheduling, sampling and decoding. It deals in token ids alone."""
