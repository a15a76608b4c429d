from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trustfed_common.errors import TrustFedError
from trustfed_common.rows import Row
from trustfed_lab.splits import FEWEST_ROWS, split_rows

ROWS = [Row(f"text {number}", number % 4, group=f"g{number % 3}") for number in range(240)]
LABELLED = [Row(row.text, row.label) for row in ROWS]


def purity(shards, key):
    return sum(max(Counter(map(key, rows)).values()) for rows in shards.values()) / len(ROWS)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.integers(1, 60), st.none() | st.floats(1e-4, 1e4), st.integers(0, 99))
def test_every_row_goes_to_one_agent_and_nobody_goes_short(agents, alpha, seed):
    shards = split_rows(ROWS, agents, alpha, seed)
    assert list(shards) == [f"agent-{number}" for number in range(agents)]
    assert Counter(row for rows in shards.values() for row in rows) == Counter(ROWS)
    assert min(map(len, shards.values())) >= FEWEST_ROWS


def test_the_seed_decides_the_split():
    assert split_rows(ROWS, 7, 0.5, 1) == split_rows(ROWS, 7, 0.5, 1) != split_rows(ROWS, 7, 0.5, 2)


def test_an_iid_split_is_even_and_a_small_alpha_separates_the_labels():
    even = split_rows(LABELLED, 8, None, 0)
    assert set(map(len, even.values())) == {30}
    assert purity(even, lambda row: row.label) < 0.4
    assert purity(split_rows(LABELLED, 8, 0.02, 0), lambda row: row.label) > 0.7


def test_a_group_column_takes_the_place_of_the_label():
    shards = split_rows(ROWS, 8, 0.02, 0)
    assert purity(shards, lambda row: row.group) > 0.6 > 0.4 > purity(shards, lambda row: row.label)


def test_an_alpha_of_zero_deals_whole_classes_in_order():
    groups = [{row.group for row in rows} for rows in split_rows(ROWS, 2, 0, 0).values()]
    assert groups == [{"g0", "g2"}, {"g1"}]
    with pytest.raises(TrustFedError, match="a class for each of 5 agents, and there are 4"):
        split_rows(LABELLED, 5, 0, 0)


def test_too_few_rows_are_refused():
    with pytest.raises(TrustFedError, match="7 agents need at least 28 rows, and the data has 20"):
        split_rows(ROWS[:20], 7, None, 0)
