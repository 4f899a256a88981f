import numpy as np
import pytest
from bandit.worlds import Driver, world
from hypothesis import given, settings
from hypothesis import strategies as st

from edged.bandit import Reason
from edged.errors import ModelError

STAGES = np.array([0, 1, 2, 0, 0, 1])
POOL = world([2, 3, 3.5, 3, 2.5, 4], [1, 2, 3, 4, 5, 6], stage=STAGES, photos=200)
MODELS = [step.model for step in POOL.steps]


@settings(max_examples=60)
@given(
    policy=st.sampled_from(["adaptive", "ade", "ucb1", "random", "all"]),
    size=st.integers(1, 4),
    failing=st.sets(st.integers(0, 5), max_size=2),
    deadline_ms=st.sampled_from([0, 2.5, 8, 15, np.inf]),
    audit=st.booleans(),
)
def test_any_plan_answers_from_whole_models_and_runs_each_stage_once_in_order(
    policy, size, failing, deadline_ms, audit
):
    driver = Driver(POOL, policy=policy, ensemble_size=size)
    for trace, ran, _, cost_ms in driver.serve(12, label_rate=1, failing=failing, deadline_ms=deadline_ms, audit=audit):
        assert len(set(ran)) == len(ran)
        assert all(row - 1 in ran[:at] for at, row in enumerate(ran) if STAGES[row])
        assert not {said.model for said in trace.said} & {MODELS[row] for row in ran if row in failing}
        assert failing or len(ran) == 1 or cost_ms <= deadline_ms
        assert 0 < trace.score <= 1


def test_a_deadline_too_short_for_anything_gets_the_cheapest_step():
    (_, trace), ran = Driver(POOL, policy="all").ask(0, deadline_ms=0)
    assert (ran, trace.reason) == ([0], Reason.DEADLINE)


def test_it_is_an_error_only_when_every_model_fails():
    with pytest.raises(ModelError, match="every model failed"):
        Driver(POOL).ask(0, failing=[0, 3, 4])


def test_a_plan_never_changes_the_arrays_that_it_is_told():
    before = POOL.probabilities.copy()
    Driver(POOL).serve(300, label_rate=1)
    assert np.array_equal(before, POOL.probabilities)
