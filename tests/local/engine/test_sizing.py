import pytest

from tokenwire.core.errors import SetupError
from tokenwire.local.engine.sizing import CacheCost, Space, shapes_to_try

GIB = 2**30
COST = CacheCost(per_token=128 * 1024)  # 1 GiB for 8,192 tokens, as for an 8B model.


@pytest.mark.parametrize(
    ("room", "trained", "context", "slots", "expected"),
    [
        (64, 131072, None, None, (32768, 8)),
        (10, 131072, None, None, (16384, 2)),
        (10, 2048, None, None, (2048, 8)),
        (10, 131072, 65536, None, (65536, 1)),
        (10, 131072, None, 8, (4096, 8)),
        (10, 131072, 8192, 9, (8192, 9)),
    ],
)
def test_defaults_fit_around_what_the_user_fixed(room, trained, context, slots, expected):
    spaces = [Space(room * GIB, 0.5)]
    assert shapes_to_try(COST, spaces, trained_context=trained, context=context, slots=slots)[0] == expected


def test_what_cannot_fit_is_refused():
    with pytest.raises(SetupError, match=r"need 16\.0 GiB, and 10\.0 GiB is left"):
        shapes_to_try(COST, [Space(10 * GIB, 0.5)], trained_context=8192, context=8192, slots=16)


def test_a_sliding_window_costs_the_same_at_any_length():
    # Gemma 3 27B: 10 layers see everything and 52 see 1,024 tokens.
    cost = CacheCost(10 * 8192, per_window_token=52 * 8192, window=1024)
    assert cost.of(32768, 1) == (2560 + 624) * 2**20
    assert cost.of(65536, 2) == 2 * (5120 + 624) * 2**20
    assert cost.of(200, 1) == 256 * 62 * 8192


def test_checkpoints_take_ram_wherever_the_layers_are():
    cost = CacheCost(0, per_slot=100, checkpoints=4)
    assert Space(0, 1, state_share=1, on_gpu=True).taken(cost, 512, 2) == 200
    assert Space(0, 1, state_share=0).taken(cost, 512, 2) == 800
    assert cost.of(512, 2) == 1000
