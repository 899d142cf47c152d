"""Dividing a model between RAM, GPUs and the budget, on described machines."""

import pytest

from tokenwire.core.errors import OutOfMemory, SetupError
from tokenwire.local.engine.messages import Neighbours
from tokenwire.local.engine.placement import Placement, Weights
from tokenwire.local.engine.sizing import CacheCost, shapes_to_try

GIB = 2**30
COST = CacheCost(per_token=128 * 1024)  # 1 GiB for 8,192 tokens.
# 16 layers and an output of 1 GiB each, and 1 GiB of embeddings.
WEIGHTS = Weights(18 * GIB, [GIB] * 17)


def place(ram, *gpus, held=0, budget=None, unified=False, may_page=True, gpu_layers=None):
    neighbours = Neighbours(bool(held), held * GIB, budget and budget * GIB)
    devices = [(free * GIB, total * GIB, unified) for free, total in gpus]
    return Placement("m", WEIGHTS, ram * GIB, neighbours, devices, gpu_layers=gpu_layers, may_page=may_page)


def shape(placement, context=None):
    placement.claim()
    return shapes_to_try(COST, placement.spaces, trained_context=131072, context=context, slots=None)[0]


def test_weights_are_grouped_into_layers_and_a_tied_output_is_a_second_copy():
    tensors = {"token_embd.weight": 100, "blk.10.a": 3, "blk.2.a": 1, "blk.2.b": 1}
    assert Weights.of(tensors) == Weights(105, [2, 3, 100])
    assert Weights.of(tensors | {"output.weight": 7}) == Weights(112, [2, 3, 7])


@pytest.mark.parametrize(
    ("placement", "gpu_layers", "expected"),
    [
        pytest.param(place(128), 0, (32768, 8), id="no GPU"),
        pytest.param(place(128, (24, 24)), -1, (16384, 2), id="much RAM does not help a GPU"),
        pytest.param(place(4, (80, 80)), -1, (32768, 8), id="little RAM does not limit a GPU"),
        pytest.param(place(4, (24, 24), (24, 24)), -1, (32768, 4), id="two GPUs"),
        pytest.param(place(128, (12, 12)), 9, (8192, 2), id="some layers fit"),
        pytest.param(place(128, (1, 12)), 0, (32768, 8), id="a full GPU"),
        pytest.param(place(128, (80, 80), budget=26), -1, (16384, 2), id="the budget counts the GPU"),
        pytest.param(place(60, (28, 28), unified=True), -1, (16384, 4), id="Metal's limit"),
        pytest.param(place(22, (48, 48), unified=True), -1, (8192, 2), id="unified memory that others use"),
    ],
)
def test_the_tightest_memory_decides(placement, gpu_layers, expected):
    assert (placement.gpu_layers, shape(placement), placement.paged) == (gpu_layers, expected, False)


def test_what_the_user_fixed_is_refused_in_terms_of_the_gpu():
    with pytest.raises(SetupError, match=r"needs 17\.0 GiB, and 11\.0 GiB is free on the GPU"):
        shape(place(128, (12, 12), gpu_layers=-1))
    with pytest.raises(SetupError, match=r"need 16\.0 GiB, and 6\.0 GiB is left beside the model on the GPU"):
        shape(place(128, (24, 24)), context=131072)


@pytest.mark.parametrize(
    "placement", [place(128, (14, 24), held=10), place(128, (24, 24), held=10, unified=True)], ids=["CUDA", "Metal"]
)
def test_a_neighbour_leaves_the_gpu_before_any_layer_does(placement):
    with pytest.raises(OutOfMemory) as raised:
        placement.claim()
    assert (placement.gpu_layers, raised.value.shortfall) == (-1, 4 * GIB)


def test_weights_larger_than_ram_are_paged_and_keep_most_of_it():
    placement = place(12)
    assert (placement.paged, shape(placement)) == (True, (8192, 1))
    assert placement.spare_ram(COST, 8192, 1) < 1.2 * GIB
    assert not place(12, (12, 12)).paged
    with pytest.raises(SetupError, match=r"needs 18\.0 GiB, and 12\.0 GiB is free\."):
        place(12, may_page=False).claim()
    with pytest.raises(SetupError, match=r"12\.0 GiB is the memory budget"):
        place(12, budget=12).claim()
