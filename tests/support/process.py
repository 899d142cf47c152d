"""The installed command, run as a user runs it."""

import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
import openai
import psutil

STARTER = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMMAND = str(Path(sys.executable).with_name("tokenwire"))


def tokenwire(*arguments, **options):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    http: httpx2.Client
    client: openai.OpenAI
    log_path: Path

    @property
    def log(self):
        return self.log_path.read_text()

    @property
    def worker(self):
        (worker,) = psutil.Process(self.process.pid).children()
        return worker


@contextmanager
def running(*arguments, **options):
    """A `serve` or `proxy` command on a free port."""
    with tempfile.TemporaryDirectory() as folder, (log_path := Path(folder, "log")).open("w") as log:
        command = [COMMAND, *map(str, arguments), "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, **options) as process:
            try:
                found = re.search(r" at (http://\S+)", process.stdout.readline())
                assert found, log_path.read_text()
                with (
                    httpx2.Client(base_url=found[1], timeout=120) as http,
                    openai.OpenAI(base_url=found[1], api_key="unused", max_retries=0) as client,
                ):
                    yield Server(process, found[1], http, client, log_path)
            finally:
                process.terminate()
                try:
                    process.wait(30)
                finally:
                    process.kill()
