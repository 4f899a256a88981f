import numpy as np
import pytest
from bandit.worlds import Driver, invent, many, world
from kit import SHARED

from edged.bandit import PolicySettings, Reason, Verdict, lessons
from edged.errors import InvalidInputError
from edged_bench.replay.recording import Recording
from edged_bench.replay.simulation import Scenario, simulate

SPORTS = SHARED / "data/replay/sports15.npz"
UNEVEN = world([1, 1.3, 1.6, 3.5, 4], [1, 1, 1, 1, 1])


def scenario(policy, size, requests, **options):
    return Scenario(PolicySettings(policy=policy, ensemble_size=size), requests=requests, **options)


def test_ades_regret_is_sublinear_and_randoms_is_not():
    oracle = simulate(UNEVEN, scenario("ade", 2, 16_000, oracle=True, feedback_rate=0), 0).right

    def growth(policy):
        """The power of time that regret grows by, from an eighth of the way to the end."""
        regret = (oracle - simulate(UNEVEN, scenario(policy, 2, 16_000), 0).right).cumsum()
        return np.log(regret[-1] / regret[2000]) / np.log(8)

    assert growth("ade") < 0.8
    assert growth("random") > 0.9


def test_ucb1_settles_on_the_best_ensemble():
    driver = Driver(UNEVEN, policy="ucb1", ensemble_size=1)
    driver.serve(1500, label_rate=1)
    served = driver.serve(500, label_rate=1)
    assert served.share(3) + served.share(4) > 0.85


def test_ucb1_refuses_more_ensembles_than_it_could_try():
    with pytest.raises(InvalidInputError, match="19,600"):
        Driver(Recording.of(many(50)), policy="ucb1")


def test_ade_explores_for_ever_with_no_feedback():
    served = Driver(UNEVEN, policy="ade").serve(200)
    assert {trace.reason for trace, *_ in served[1:]} == {Reason.EXPLORING}
    assert {len(ran) for _, ran, *_ in served} == {3}


def test_fusion_weighs_each_model_by_its_estimated_accuracy():
    driver = Driver(UNEVEN, policy="all")
    driver.teach(100)
    right = (UNEVEN.probabilities[:, :100].argmax(axis=2) == UNEVEN.labels[:100]).sum(axis=1)
    expected = np.average(UNEVEN.probabilities[:, 500], axis=0, weights=(right + 1) / 102)
    assert driver.ask(500)[0].scores == pytest.approx(expected, abs=1e-6)


def test_a_thumbs_down_says_nothing_of_a_model_that_gave_another_answer():
    driver = Driver(UNEVEN, policy="all")
    traces = (driver.ask(photo)[0].trace for photo in range(100))
    trace = next(trace for trace in traces if trace.said[0].classes[0] != trace.answer == trace.said[4].classes[0])
    driver.counters.add(lessons(trace, Verdict(correct=False)))
    accuracy = list(driver.bandit.report().cells[0].accuracy.values())
    assert (accuracy[0], accuracy[4]) == (None, pytest.approx(1 / 3))


def test_all_is_the_joint_decision_when_every_card_has_a_vote():
    exits, votes = np.array([0.2, 1, 0.1, 0.4, 1]), np.array([2.0, 2, 0.7, 0.7, 0.7])
    recording = Recording.of(
        invent([2] * 5, [1] * 5, stage=np.array([0, 1, 0, 1, 2]), exit_weight=exits, vote_weight=votes)
    )
    driver = Driver(recording, policy="all", ensemble_size=1)
    driver.serve(50, label_rate=1)
    expected = np.average(recording.probabilities[:, 7], axis=0, weights=exits * votes)
    assert driver.ask(7)[0].scores == pytest.approx(expected, abs=1e-6)


@pytest.mark.skipif(not SPORTS.exists(), reason="needs recorded outputs")
def test_on_real_outputs_ade_matches_its_known_accuracy_and_adaptive_needs_a_fifth_of_its_compute():
    recording = Recording.read(SPORTS)
    ade, adaptive = (simulate(recording, scenario(policy, 3, 44_000), 0).summary() for policy in ("ade", "adaptive"))
    assert ade["accuracy"] == pytest.approx(0.873, abs=0.004)
    assert adaptive["accuracy"] > ade["accuracy"] - 0.003
    assert adaptive["mean_cost_ms"] < ade["mean_cost_ms"] / 5
