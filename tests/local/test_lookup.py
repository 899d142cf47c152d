from hypothesis import given
from hypothesis import strategies as st

from tokenwire.local.lookup import LONGEST_MATCH, Lookup

TOKENS = st.lists(st.integers(0, 3), min_size=1, max_size=80)


def match_before(text, cursor, sequence):
    lengths = range(min(cursor, len(sequence), LONGEST_MATCH) + 1)
    return max(length for length in lengths if text[cursor - length : cursor] == sequence[len(sequence) - length :])


@given(TOKENS, TOKENS)
def test_it_points_behind_the_longest_match(prompt, answer):
    lookup, sequence = Lookup(prompt), list(prompt)
    for token in answer:
        guess = lookup.guess(1)
        assert lookup.accept(token) == (guess == [token])
        sequence.append(token)
        longest = max(match_before(sequence, cursor, sequence) for cursor in range(len(sequence)))
        assert min(lookup.match, LONGEST_MATCH) == longest
        assert not longest or match_before(sequence, lookup.cursor, sequence) == longest


@given(TOKENS, TOKENS)
def test_an_exact_prediction_guesses_every_token_and_then_ends(prompt, answer):
    lookup = Lookup(prompt, answer)
    assert lookup.guess(100) == answer
    assert all(map(lookup.accept, answer)) and lookup.guess(5) == []


def test_after_an_edit_the_copy_goes_on_where_it_left_off():
    lookup = Lookup([9], [1, 0, 2, 3, 0, 4, 5, 0, 6])
    assert [lookup.accept(token) for token in (1, 0, 2, 8, 0)] == [True, True, True, False, False]
    assert lookup.guess(2) == [4, 5]


def test_a_sequence_that_repeats_itself_is_guessed_to_go_on():
    assert Lookup([7, 1, 2, 1, 2]).guess(5) == [1, 2, 1, 2, 1]
    assert Lookup([1, 2, 3]).guess(5) == []
