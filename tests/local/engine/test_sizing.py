import pytest

from tokenwire.core.errors import SetupError
from tokenwire.local.engine.sizing import CacheCost, shapes_to_try

GIB = 2**30
COST = CacheCost(per_token=128 * 1024, per_slot=0)  # 1 GiB for 8,192 tokens, as for an 8B model.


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
    assert shapes_to_try(COST, room=room * GIB, trained_context=trained, context=context, slots=slots)[0] == expected


def test_what_cannot_fit_is_refused():
    with pytest.raises(SetupError, match=r"need 16\.0 GiB, and 10\.0 GiB is left"):
        shapes_to_try(COST, room=10 * GIB, trained_context=8192, context=8192, slots=16)
