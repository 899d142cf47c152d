from itertools import pairwise

from hypothesis import strategies as st

_scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.sampled_from([0, 1, -1, 10**9, 2**70]),
    st.floats(allow_nan=False, allow_infinity=False),
    st.text(max_size=6),
    st.just("\ud83d"),
)
json_values = st.recursive(
    _scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=8,
)


def cut_up(whole):
    """`whole`, text or bytes, in non-empty pieces."""
    places = st.sets(st.integers(0, len(whole)), max_size=12).map(lambda cuts: sorted(cuts | {0, len(whole)}))
    return places.map(lambda cuts: [whole[start:end] for start, end in pairwise(cuts)])
