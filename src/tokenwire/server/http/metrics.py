"""What Prometheus reads at /metrics."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from tokenwire.core.backend import Status
from tokenwire.core.record import GapMeter, Record
from tokenwire.core.response import Whole
from tokenwire.server.breaker import Breaker
from tokenwire.server.http.router import Call

# Through the proxy, callers choose the names, and each name costs a hundred series.
MAX_MODELS = 200

_WAITS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_GAPS = (0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.25, 2.5, 5, 10)


class _LocalModels(Collector):
    def __init__(self, statuses: Mapping[str, Callable[[], Status]]) -> None:
        self._statuses = statuses

    def collect(self) -> Iterator[Metric]:
        families = {
            "running": (GaugeMetricFamily, "running_requests", "Requests that have a slot."),
            "queued": (GaugeMetricFamily, "queued_requests", "Requests that wait for a slot or a load."),
            "slots": (GaugeMetricFamily, "slots", "Sequences that can run at once. 0 while unloaded."),
            "busy_slots": (GaugeMetricFamily, "busy_slots", "Slots in use. Each choice of a request takes one."),
            "context_length": (GaugeMetricFamily, "context_tokens", "Tokens that a slot holds, once that is known."),
            "memory": (GaugeMetricFamily, "model_memory_bytes", "Weights and cache. 0 while unloaded."),
            "loads": (CounterMetricFamily, "model_loads", "Loads: the first, and after an unload or a crash."),
            "recovered": (CounterMetricFamily, "recovered_requests", "Requests that went on after the model crashed."),
            "drafted_tokens": (CounterMetricFamily, "drafted_tokens", "Guessed tokens that went into a step."),
            "accepted_tokens": (CounterMetricFamily, "accepted_tokens", "Drafted tokens that turned out right."),
        }
        statuses = {name: status() for name, status in self._statuses.items()}
        for field, (kind, name, about) in families.items():
            family = kind(f"tokenwire_{name}", about, labels=["model"])
            for model, status in statuses.items():
                if (value := getattr(status, field)) is not None:
                    family.add_metric([model], value)
            yield family


class _Breakers(Collector):
    def __init__(self, breakers: Mapping[str, Breaker]) -> None:
        self._breakers = breakers

    def collect(self) -> Iterator[Metric]:
        families = {
            "is_open": ("breaker_open", "1 from a model's failure until it answers again."),
            "seconds_left": (
                "cooldown_seconds",
                "How much longer aliases skip the model, before one request tries it.",
            ),
        }
        for field, (name, about) in families.items():
            family = GaugeMetricFamily(f"tokenwire_{name}", about, labels=["model"])
            for model, breaker in self._breakers.items():
                family.add_metric([model], getattr(breaker, field))
            yield family


class _Gaps(Collector):
    """A histogram without the library's locks, because every token passes through it."""

    def __init__(self) -> None:
        self._counts: dict[str, list[float]] = {}
        """For each model, the buckets and then the sum."""

    def meter(self, model: str) -> GapMeter:
        counts = self._counts.setdefault(model, [0.0] * (len(_GAPS) + 2))

        def observe(seconds: float) -> None:
            counts[bisect_left(_GAPS, seconds)] += 1
            counts[-1] += seconds

        return observe

    def collect(self) -> Iterator[Metric]:
        family = HistogramMetricFamily("tokenwire_token_gap_seconds", "From one token to the next.", labels=["model"])
        bounds = [*(str(float(bound)) for bound in _GAPS), "+Inf"]
        for model, (*buckets, total) in self._counts.items():
            family.add_metric([model], list(zip(bounds, accumulate(buckets), strict=True)), total)
        yield family


class Metrics:
    def __init__(
        self, models: Iterable[str], local: Mapping[str, Callable[[], Status]], breakers: Mapping[str, Breaker]
    ) -> None:
        """`models` are the configured names, and `local` gives the status of the local ones."""
        self._models = {"", *models}
        self._registry = registry = CollectorRegistry()
        registry.register(_LocalModels(local))
        registry.register(_Breakers(breakers))
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"tokenwire_{name}", about, labels, registry=registry)

        def histogram(name: str, about: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"tokenwire_{name}_seconds", about, ["model"], registry=registry, buckets=buckets)

        self.open = Gauge("tokenwire_open_requests", "API requests in progress.", registry=registry)
        self._requests = counter("requests", "Finished API requests.", "route", "model", "status", "outcome")
        self._duration = histogram("request_duration", "From a request's arrival to its end.", _WAITS)
        self._first_token = histogram("time_to_first_token", "From a request's arrival to its first token.", _WAITS)
        self._gaps = _Gaps()
        registry.register(self._gaps)
        self._prompt = counter("prompt_tokens", "Prompt tokens, cached ones included.", "model")
        self._cached = counter("cached_tokens", "Prompt tokens that came from a cache.", "model")
        self._completion = counter("completion_tokens", "Generated tokens.", "model")
        self._repairs = counter("repairs", "Faults of upstreams that were repaired.", "rule")
        self._faults = counter("unrepaired_faults", "Faults of upstreams that have no repair.", "rule")
        self._failovers = counter("failovers", "Times that an alias passed over this model.", "model")
        self._skips = counter("skips", "Times that an alias skipped this model, because it had just failed.", "model")
        self._continuations = counter("continuations", "Answers of this model that another one continued.", "model")
        self._resumptions = counter("resumptions", "Requests that took up a stream by its key.")

    def first_token(self, record: Record) -> GapMeter:
        model = self._label(record.model, answered=True)
        self._first_token.labels(model).observe(record.first_token or 0)
        return self._gaps.meter(model)

    def finished(self, record: Record, route: str, status: int, outcome: str, seconds: float) -> None:
        model = self._label(record.model, answered=status == 200)
        self._requests.labels(route, model, status, outcome).inc()
        if model:
            self._duration.labels(model).observe(seconds)
        self._resumptions.inc(record.resumed_after is not None and status == 200)
        if usage := record.usage:
            self._prompt.labels(model).inc(max(usage.prompt_tokens, 0))
            self._cached.labels(model).inc(max(usage.cached_tokens, 0))
            self._completion.labels(model).inc(max(usage.completion_tokens, 0))
        for (rule, repaired), count in record.rules.items():
            (self._repairs if repaired else self._faults).labels(rule).inc(count)
        for name in record.passed_over:
            self._failovers.labels(name).inc()
        for name in record.skipped:
            self._skips.labels(name).inc()
        for name in record.continued_from:
            self._continuations.labels(name).inc()

    def _label(self, model: str, *, answered: bool) -> str:
        if answered and len(self._models) < MAX_MODELS and len(model) <= 200 and model.isprintable():
            self._models.add(model)
        return model if model in self._models else "other"

    async def respond(self, _: Call) -> Whole:
        return Whole(generate_latest(self._registry), [(b"content-type", CONTENT_TYPE_PLAIN_0_0_4.encode())])
