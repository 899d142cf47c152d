"""Starting Ollama, llama_cpp.server and LiteLLM."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.errors import BenchError
from bench.processes import HOST, KEY, Server, free_port, scratch_home, serving
from bench.servers import Settings

OLLAMA = "Ollama"
LLAMA_CPP_SERVER = "llama_cpp.server"
LITELLM = "LiteLLM"
MODEL_NAME = "bench"


@contextmanager
def ollama(settings: Settings, program: str = "ollama") -> Iterator[Server]:
    program, port = find_ollama(program), free_port()
    with scratch_home() as environment:
        environment |= {
            "OLLAMA_HOST": f"{HOST}:{port}",
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NUM_PARALLEL": str(settings.slots),
            "OLLAMA_CONTEXT_LENGTH": str(settings.context),
        }
        modelfile = Path(environment["HOME"], "Modelfile")
        modelfile.write_text(f'FROM "{settings.model_file.resolve()}"\nPARAMETER num_thread {settings.threads}\n')
        with serving(OLLAMA, MODEL_NAME, [program, "serve"], port, environment) as server:
            command = [program, "create", MODEL_NAME, "--file", str(modelfile)]
            created = subprocess.run(command, env=environment, capture_output=True, text=True)
            if created.returncode != 0:
                raise BenchError(f"{OLLAMA} did not import the model:\n{created.stderr}")
            yield server


def find_ollama(program: str) -> str:
    if found := shutil.which(program):
        return str(Path(found).absolute())
    raise BenchError(f"{program} was not found. bench/README.md says how to install Ollama.")


def ollama_version(program: str) -> str:
    with scratch_home() as environment:
        # The command also asks a server for its version, and must not reach one of the user's.
        environment |= {"OLLAMA_HOST": f"{HOST}:{free_port()}", "OLLAMA_NO_CLOUD": "1"}
        command = [find_ollama(program), "--version"]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout.split()[-1]


@contextmanager
def llama_cpp_server(settings: Settings) -> Iterator[Server]:
    """It has one slot, whatever the settings say."""
    port = free_port()
    command = [
        *(sys.executable, "-m", "llama_cpp.server"),
        f"--model={settings.model_file}",
        f"--model_alias={MODEL_NAME}",
        f"--host={HOST}",
        f"--port={port}",
        f"--n_threads={settings.threads}",
        f"--n_threads_batch={settings.threads}",
        f"--n_ctx={settings.context}",
        "--interrupt_requests=false",  # By default, a new request cuts the running one short.
        "--verbose=false",
    ]
    with scratch_home() as environment, serving(LLAMA_CPP_SERVER, MODEL_NAME, command, port, environment) as server:
        yield server


@contextmanager
def litellm(upstream: Server, program: str) -> Iterator[Server]:
    port = free_port()
    route = {"model": f"openai/{upstream.model}", "api_base": upstream.url, "api_key": "unused"}
    with scratch_home() as environment:
        config = Path(environment["HOME"], "litellm.yaml")
        config.write_text(json.dumps({"model_list": [{"model_name": upstream.model, "litellm_params": route}]}))
        # By default it fetches price lists and the like at start-up.
        local = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
        environment |= {f"LITELLM_LOCAL_{name}": "True" for name in local} | {
            "LITELLM_LOG": "ERROR",
            "LITELLM_MASTER_KEY": KEY,
        }
        command = [program, f"--config={config}", f"--host={HOST}", f"--port={port}"]
        with serving(LITELLM, upstream.model, command, port, environment) as server:
            yield server
