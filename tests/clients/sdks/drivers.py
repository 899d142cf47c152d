"""One way to ask every SDK: `driver(api, url, body, stream=True)` returns what the SDK made of the answer.

    answer        its own object, from its own accumulator if streamed, as JSON
    replay        that answer as the SDK sends it back in the next request
    texts, calls  chat: what its "just finished" hooks reported. Java has none
    text          Responses: the text that the deltas add up to

A driver in another language is a process that reads `{api, url, body, stream}` lines, and writes for each a line
with those fields or with `error`.
"""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import openai
import pytest

HERE = Path(__file__).parent


class ClientError(Exception):
    """The SDK raised."""


def python(api, url, body, stream=True):
    with openai.OpenAI(base_url=url, api_key="unused", max_retries=0) as client:
        resource = client.chat.completions if api == "chat" else client.responses
        try:
            if not stream:
                return {"answer": resource.create(**body).to_dict()}
            with resource.stream(**body) as events:
                return _python_chat(events) if api == "chat" else _python_responses(events)
        except Exception as error:
            raise ClientError(repr(error)) from error


def _python_chat(stream):
    events = list(stream)
    # get_final_completion() raises on `length`, whatever the server.
    answer = stream.current_completion_snapshot
    calls = [event for event in events if event.type == "tool_calls.function.arguments.done"]
    return {
        "answer": answer.to_dict(warnings=False),
        "replay": [answer.choices[0].message],
        "texts": [event.content for event in events if event.type == "content.done"],
        "calls": [{"name": call.name, "arguments": call.arguments} for call in calls],
    }


def _python_responses(stream):
    events = list(stream)
    snapshots = [event.snapshot for event in events if event.type == "response.output_text.delta"]
    # get_final_response() knows no end but `completed`.
    answer = stream.get_final_response() if events[-1].type == "response.completed" else events[-1].response
    return {"answer": answer.to_dict(warnings=False), "replay": answer.output, "text": "".join(snapshots[-1:])}


@contextmanager
def _driving(*command):
    # The SDKs read keys, headers and logging from OPENAI_*.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, env=environment, **pipes) as process:

        def driver(api, url, body, stream=True):
            print(json.dumps({"api": api, "url": url, "body": body, "stream": stream}), file=process.stdin, flush=True)
            line = process.stdout.readline()
            assert line, f"{command[0]} exited with {process.wait()}"
            seen = json.loads(line)
            if "error" in seen:
                raise ClientError(seen["error"])
            return seen

        try:
            yield driver
        finally:
            process.kill()


def _build(folder, *command, **environment):
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        pytest.fail(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}", pytrace=False)


def _copy(name, toolchains):
    return shutil.copytree(HERE / name, toolchains / f"sdk-{name}", dirs_exist_ok=True)


def node(toolchains, require):
    program, folder = require("node"), _copy("node", toolchains)
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--prefer-offline"]
    _build(folder, require("npm"), "ci", *options, f"--cache={toolchains / 'npm'}")
    return _driving(program, folder / "driver.js")


def go(toolchains, require):
    folder = _copy("go", toolchains)
    (folder / "telemetry").mkdir(exist_ok=True)
    (folder / "telemetry" / "mode").write_text("off")
    _build(
        folder,
        require("go"),
        "build",
        "-modcacherw",
        "-buildvcs=false",
        "-gcflags=all=-N -l -dwarf=false",  # The SDK is large, and optimising it is most of a build.
        GOMODCACHE=str(toolchains / "go-modules"),
        GOCACHE=str(toolchains / "go-build"),
        GOTOOLCHAIN="auto",
        TEST_TELEMETRY_DIR=str(folder / "telemetry"),
    )
    return _driving(folder / "driver")


def java(toolchains, require, project="java"):
    """Each project has a class path of its own, because their SDKs need different versions of Jackson."""
    program, folder = require("java"), _copy(project, toolchains)
    require("javac")
    _build(
        folder,
        require("mvn"),
        "--batch-mode",
        "--quiet",
        f"-Dmaven.repo.local={toolchains / 'maven'}",
        "-Dmdep.outputFile=classpath",
        "dependency:build-classpath",
    )
    classpath = (folder / "classpath").read_text()
    return _driving(program, "-XX:TieredStopAtLevel=1", "-cp", classpath, folder / "Driver.java")
