"""Deciding where a model's weights go, and how much memory that leaves for its cache. This is arithmetic alone."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tokenwire.core.errors import OutOfMemory, SetupError
from tokenwire.local.engine.messages import Neighbours
from tokenwire.local.engine.sizing import CacheCost, Space, in_words

# Each GPU keeps this much for a batch's compute buffers and its driver's own needs.
GPU_HEADROOM = 2**30
# Weights that take more of the free memory than this leave too little to work in.
_MOST_FOR_WEIGHTS = 0.9
# What caches take by default of the memory beside the weights. RAM is wanted by everything else on the machine, and
# most of all by weights that are paged through it.
_SHARE_OF_RAM, _SHARE_WHEN_PAGED, _SHARE_OF_GPU = 0.5, 0.1, 0.9
_NO_CACHE = CacheCost(0)


@dataclass(frozen=True)
class Weights:
    total: int
    layers: Sequence[int] = ()
    """The bytes of each layer, and last of the output. llama.cpp offloads them from the end."""

    @classmethod
    def of(cls, tensors: dict[str, int]) -> "Weights":
        blocks: Counter[int] = Counter()
        for name, size in tensors.items():
            if block := re.match(r"blk\.(\d+)\.", name):
                blocks[int(block[1])] += size
        # The input's embeddings stay on the CPU. An output that is tied to them is a second copy.
        output = tensors.get("output.weight") or tensors.get("token_embd.weight", 0)
        return cls(sum(tensors.values()), [*(size for _, size in sorted(blocks.items())), output])

    def with_companion(self, size: int, in_ram: int = 0) -> "Weights":
        """Add a draft model or a projector, which goes to the GPU whole, along with the output."""
        return Weights(self.total + size + in_ram, [*self.layers[:-1], self.layers[-1] + size])

    def offloaded(self, gpu_layers: int) -> Sequence[int]:
        return self.layers if gpu_layers < 0 else self.layers[max(len(self.layers) - gpu_layers, 0) :]


class _Limit(NamedTuple):
    words: str
    now: int
    most: int
    """What there is once the neighbours are unloaded."""


class _Demand(NamedTuple):
    limit: _Limit
    weights: int
    space: Space


class Placement:
    """A model's weights, divided between the GPUs and RAM and held against the server's budget."""

    def __init__(
        self,
        name: str,
        weights: Weights,
        free: int,
        neighbours: Neighbours,
        gpus: Sequence[tuple[int, int, bool]] = (),
        *,
        gpu_layers: int | None = None,
        may_page: bool = False,
    ) -> None:
        """`free` is the machine's. `gpus` has each one's free and total bytes, and whether they are the machine's."""
        held, budget = neighbours.held, neighbours.budget
        unified = any(unified for _, _, unified in gpus)
        ram = _Limit("is free", free, free + held)
        device = _device_limit(gpus, held, ram if unified else None)
        self._name = name
        self.gpu_layers = _layers_that_fit(weights, device.most) if gpu_layers is None else gpu_layers

        offloaded = weights.offloaded(self.gpu_layers)
        on_device = sum(offloaded)
        # A layer's cache goes where the layer does. The output has none.
        share = max(len(offloaded) - 1, 0) / max(len(weights.layers) - 1, 1)
        in_ram = weights.total if unified else max(weights.total - on_device, 0)
        self.paged = may_page and in_ram > ram.most * _MOST_FOR_WEIGHTS
        """The weights do not fit in RAM, so they are read from the file again and again."""
        if self.paged:
            in_ram = on_device if unified else 0  # A GPU pins what it computes with.

        self._demands: list[_Demand] = []
        if budget is not None:
            self._add(_Limit("is the memory budget", budget - held, budget), weights.total, _SHARE_OF_RAM)
        if offloaded:
            self._add(device, on_device, _SHARE_OF_GPU, share, on_gpu=True)
        self._add(ram, in_ram, _SHARE_WHEN_PAGED if self.paged else _SHARE_OF_RAM, 1 if unified else 1 - share)

    def _add(
        self, limit: _Limit, weights: int, default_share: float, state_share: float = 1, on_gpu: bool = False
    ) -> None:
        self._demands.append(_Demand(limit, weights, Space(limit.most - weights, default_share, state_share, on_gpu)))

    @property
    def spaces(self) -> list[Space]:
        """What is left for the cache, once the neighbours are unloaded."""
        return [demand.space for demand in self._demands]

    def spare_ram(self, cost: CacheCost, context: int, slots: int) -> int:
        """What the weights and the slots leave of RAM and of the budget."""
        spare = min(space.left - space.taken(cost, context, slots) for space in self.spaces if not space.on_gpu)
        return int(spare * _SHARE_WHEN_PAGED) if self.paged else spare

    def claim(self, cost: CacheCost = _NO_CACHE, context: int = 0, slots: int = 0) -> None:
        """Raise `SetupError` if the model can never fit, and `OutOfMemory` if neighbours must go first."""
        needs = [(limit, weights + space.taken(cost, context, slots)) for limit, weights, space in self._demands]
        limit, need = max(needs, key=lambda each: (each[1] > each[0].most, each[1] - each[0].now))
        message = f"Not enough memory: {self._name} needs {in_words(need)}, and {in_words(limit.most)} {limit.words}."
        if need > limit.most:
            raise SetupError(message)
        if need > limit.now:
            raise OutOfMemory(message, need - limit.now)


def _device_limit(gpus: Sequence[tuple[int, int, bool]], held: int, shared_ram: _Limit | None) -> _Limit:
    now = sum(max(free - GPU_HEADROOM, 0) for free, _, _ in gpus)
    most = min(now + held, sum(max(total - GPU_HEADROOM, 0) for _, total, _ in gpus))
    if shared_ram:
        # Metal counts only this process's use, and nothing of what the machine has left.
        now, most = min(now, most - held, shared_ram.now), min(most, shared_ram.most)
    return _Limit("is free on the GPU", now, most)


def _layers_that_fit(weights: Weights, room: int) -> int:
    """How many layers the GPUs can take and still have room for their cache, or -1 for all."""
    counts = (-1, *range(len(weights.layers) - 1, 0, -1))
    return next((count for count in counts if 0 < sum(weights.offloaded(count)) <= room * _MOST_FOR_WEIGHTS), 0)
