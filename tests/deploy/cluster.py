"""A real Ray on this machine, from Ray's own commands. It listens on loopback and calls nothing outside."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.process import eventually
from tests.support.upstream import refusing

BIN = Path(sys.executable).parent
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Whatever its name, this makes 127.0.0.1 the node's address. Ray would otherwise look for its route to 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Ray asks Google's metadata server about any TPU that it can see.
    "TPU_VISIBLE_CHIPS": "",
    "OTEL_SDK_DISABLED": "true",
    "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).with_name("loopback")), os.getenv("PYTHONPATH")])),
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@dataclass
class Cluster:
    folder: Path
    environment: dict
    head: psutil.Process
    port: int

    def serve(self, *arguments):
        command = [BIN / "serve", *map(str, arguments)]
        options = {"cwd": self.folder, "env": self.environment, "text": True, "timeout": 200}
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
        assert done.returncode == 0, done.stdout
        return done.stdout

    def logs(self, pattern):
        return {path.stem: path.read_text() for path in self.folder.glob(f"session_latest/logs/serve/{pattern}.log")}

    def processes(self, title=""):
        found = []
        for process in self.head.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if title in " ".join(process.cmdline()):
                    found.append(process)
        return found


@contextmanager
def local_ray(**variables):
    # Not under pytest's folder, whose paths are too long for Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="ray") as name, Path(name, "head.log").open("w") as log, refusing() as void:
        folder, port = Path(name), free_port()
        # Without this file in its home, Ray asks three clouds' metadata servers where it is, even with statistics off.
        (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        own = {"HOME": name, "RAY_TMPDIR": name, "TOKENWIRE_HOME": name, "RAY_ADDRESS": f"127.0.0.1:{port}"}
        own |= {"RAY_AUTH_TOKEN": secrets.token_hex(), "DASHBOARD_METRIC_PORT": str(free_port())}
        # With statistics off, Ray still reports that they are off.
        own["RAY_USAGE_STATS_REPORT_URL"] = void
        environment = os.environ | QUIET | own | variables
        command = [
            *(BIN / "ray", "start", "--head", "--block", "--node-ip-address=127.0.0.1", f"--port={port}"),
            *(f"--temp-dir={name}", "--disable-usage-stats", "--include-dashboard=false", "--no-monitor"),
            *(f"--ray-client-server-port={free_port()}", "--dashboard-agent-listen-port=0"),
            *("--min-worker-port=0", "--max-worker-port=0"),
            *("--num-cpus=2", "--num-gpus=0", "--object-store-memory=100000000"),
        ]
        unbuffered = environment | {"PYTHONUNBUFFERED": "1"}
        with psutil.Popen(command, cwd=folder, env=unbuffered, stdout=log, stderr=log) as head:
            cluster = Cluster(folder, environment, head, free_port())
            try:
                eventually(lambda: head.poll() is not None or "runtime started" in Path(log.name).read_text(), 120)
                assert head.poll() is None, Path(log.name).read_text()
                yield cluster
            finally:
                started = [head, *cluster.processes()] if head.poll() is None else []
                for process in started:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                psutil.wait_procs(started, timeout=2)
