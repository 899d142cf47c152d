"""The installed command, run as a user runs it."""

import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2
import openai
import psutil
from prometheus_client.parser import text_string_to_metric_families

STARTER = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMMAND = str(Path(sys.executable).with_name("tokenwire"))


def tokenwire(*arguments, **options):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)


def eventually(look, patience=60):
    """What `look` gives once that is true."""
    deadline = time.monotonic() + patience
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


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

    def banner(self):
        """What start-up printed after its first line. It can be read once."""
        lines = [self.process.stdout.readline()]
        while lines[-1] and not lines[-1].startswith("  curl "):
            lines.append(self.process.stdout.readline())
        return "".join(lines)

    def logged(self, request_id):
        """A request's one line. It is written just after the answer's last byte."""
        (line,) = eventually(lambda: [line for line in self.log.splitlines() if f" id={request_id} " in line])
        return line

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.http.get(self.root + "/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == f"tokenwire_{name}"]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    @property
    def root(self):
        return self.url.removesuffix("/v1")

    @property
    def workers(self):
        """The models' processes, without those that build grammars."""
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if "tokenwire.local.grammar" not in child.cmdline():
                    found.append(child)
        return found

    @property
    def worker(self):
        (worker,) = self.workers
        return worker


@contextmanager
def running(*arguments, program=(COMMAND,), **options):
    """A `serve` or `proxy` command on a free port."""
    with tempfile.TemporaryDirectory() as folder, (log_path := Path(folder, "log")).open("w") as log:
        command = [*program, *map(str, arguments), "--port", "0"]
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
                process.send_signal(signal.SIGINT)
                try:
                    process.wait(30)
                finally:
                    process.kill()
