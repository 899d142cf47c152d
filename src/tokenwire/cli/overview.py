"""What `tokenwire ps` shows: a server's models, from its metrics, or from its list if it has none of ours."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from tokenwire.core.errors import SetupError
from tokenwire.probe.endpoint import Endpoint
from tokenwire.upstream.address import Address
from tokenwire.upstream.client import Upstream

_PREFIX = "tokenwire_"
_COLUMNS = ["STATE", "MEMORY", "SLOTS", "QUEUE", "CONTEXT", "REQUESTS", "CACHE HITS"]

Figures = dict[str, float]
"""One model's metrics by name, each summed over its other labels."""


class Overview(NamedTuple):
    rows: list[list[str]]
    """A table with its heading, or nothing. It holds the server's own words, as the note does."""
    note: str = ""


async def overview(address: Address, timeout_s: float) -> Overview:
    path = address.base.raw_path.rstrip("/")
    root = replace(address, base=address.base.with_path(path.removesuffix("/v1"), encoded=True))
    async with Upstream(root, timeout_s) as upstream:
        endpoint = Endpoint(upstream, timeout_s)
        try:
            reply = await endpoint.send("/metrics")
        except SetupError:
            # Another server may redirect that route, or keep it behind another key.
            with suppress(SetupError):
                return await _from_listing(endpoint)
            raise
        if reply.status == 200 and not reply.dropped and (samples := read_samples(reply.body)):
            return _from_metrics(samples, root)
        return await _from_listing(endpoint)


def read_samples(exposition: bytes) -> list[Sample]:
    """The samples that are tokenwire's. There are none in a text that is not in Prometheus's format."""
    lines = [line for line in exposition.decode(errors="replace").split("\n") if line.startswith(_PREFIX)]
    try:
        families = text_string_to_metric_families("\n".join(lines))
        return [sample for family in families for sample in family.samples if math.isfinite(sample.value)]
    except (ValueError, LookupError, OverflowError):
        return []


def _from_metrics(samples: list[Sample], root: Address) -> Overview:
    models: defaultdict[tuple[str, str], Figures] = defaultdict(dict)
    for sample in samples:
        # A request that was refused may be counted under a name that is no model's.
        if (model := sample.labels.get("model")) and sample.labels.get("status", "200") == "200":
            figures, name = models[model, sample.labels.get("replica", "")], sample.name.removeprefix(_PREFIX)
            figures[name] = figures.get(name, 0.0) + sample.value
    known = {"model_memory_bytes", "requests_total"}
    listed = {key: each for key, each in models.items() if each.keys() & known or each.get("breaker_open")}
    if not listed:
        return Overview([], f"{root} has no local models, and no upstream has answered through it yet.")
    # Under Ray Serve, each replica loads models of its own.
    width = 2 if any(replica for _, replica in listed) else 1
    rows = [[*key[:width], *_cells(listed[key])] for key in sorted(listed)]
    return Overview([[*["NAME", "REPLICA"][:width], *_COLUMNS], *rows])


def _cells(figures: Figures) -> list[str]:
    def count(name: str) -> str:
        return f"{figures[name]:.0f}" if name in figures else "-"

    memory, prompt = figures.get("model_memory_bytes"), figures.get("prompt_tokens_total")
    if figures.get("breaker_open"):
        left = math.ceil(figures.get("cooldown_seconds", 0))
        state = f"skipped for {left} s" if left else "on trial"
    elif memory is None:
        state = "upstream"
    else:
        state = "loaded" if memory else "loading" if figures.get("queued_requests") else "not loaded"
    return [
        state,
        f"{memory / 2**20:.0f} MiB" if memory else "-",
        f"{count('busy_slots')}/{count('slots')}" if figures.get("slots") else "-",
        count("queued_requests"),
        count("context_tokens"),
        f"{figures.get('requests_total', 0):.0f}",
        f"{figures.get('cached_tokens_total', 0) / prompt:.0%}" if prompt else "-",
    ]


async def _from_listing(endpoint: Endpoint) -> Overview:
    for route in ("/v1/models", "/models"):
        reply = await endpoint.send(route)
        listing = reply.json()
        if reply.status == 200 and isinstance(listing, dict) and isinstance(models := listing.get("data"), list):
            rows = [[each["id"]] for each in models if isinstance(each, dict) and isinstance(each.get("id"), str)]
            note = f"{endpoint.address} has none of tokenwire's metrics, so only its models' names are known."
            return Overview([["NAME"], *rows], note)
    problem = f"has neither tokenwire's metrics nor a list of models ({reply.describe()})"
    raise SetupError(f"{endpoint.address} {problem}. Check the URL.")
