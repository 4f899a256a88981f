import numpy as np
import pytest
from bandit.worlds import Driver, world
from hypothesis import given
from hypothesis import strategies as st

from edged.bandit import Counters, Increment, Verdict, lessons
from edged.bandit.counters import PERIOD_S, Table

FADING = Table("fading", (3,), 2)
ADDITIONS = st.lists(st.tuples(st.integers(0, 2), st.floats(-5, 5), st.integers(0, 10)), max_size=12)


def filled(additions):
    counters = Counters(lambda: 10 * PERIOD_S)
    for where, amount, period in additions:
        counters.add([Increment(FADING, where, amount)], at=period * PERIOD_S)
    return counters


@given(ADDITIONS, ADDITIONS)
def test_counts_add_in_any_order_and_across_replicas(ours, theirs):
    replica = filled(ours)
    replica.borrow("other", filled(theirs).snapshot())
    assert replica.read(FADING) == pytest.approx(filled((ours + theirs)[::-1]).read(FADING), abs=1e-9)


def test_a_count_halves_in_a_half_life():
    assert filled([(0, 8, 6), (1, 8, 10)]).read(FADING).tolist() == [2, 8, 0]


@pytest.mark.parametrize("policy", ["adaptive", "ade", "ucb1"])
def test_a_thumb_can_be_undone(policy):
    counters = Counters(lambda: 0)
    for trace, *_ in Driver(world([2, 3, 3], [1, 2, 3]), policy=policy).serve(60):
        for sign in (1, -1):
            counters.add(lessons(trace, Verdict(correct=False)), sign=sign)
    assert counters.tables()
    assert all(np.allclose(counters.read(table), 0) for table in counters.tables())
