from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from bandit.worlds import Driver, invent, many, world

from edged.bandit import Counters, Reason
from edged.bandit.cells import NAMES
from edged_bench.replay.hindsight import Hindsight
from edged_bench.replay.recording import Recording
from edged_bench.replay.simulation import Scenario, simulate

TRIO = world([3.2, 3.5, 3.8], [1, 7, 16])
FIVE = world([3.3, 3.3, 3.5, 3.6, 3.8], [1, 1.5, 4, 8, 16])


def frozen(driver, **options):
    return Driver(driver.recording, Counters(lambda: 0, driver.counters.snapshot()), frozen=True, **options)


def on_every_photo(driver):
    """The accuracy and cost of what it has learned so far, with no luck of the draw."""
    judge = frozen(driver, rows=driver.rows)
    judge.costs_ms = driver.costs_ms
    results = [judge.ask(photo) for photo in range(len(driver.recording.labels))]
    right = [outcome.trace.answer for outcome, _ in results] == driver.recording.labels
    return right.mean(), np.mean([driver.recording.costs_ms[ran].sum() for _, ran in results])


@pytest.fixture(scope="module")
def taught():
    driver = Driver(TRIO)
    driver.teach(400)
    return driver.counters.snapshot()


def resumed(tables, **options):
    return Driver(TRIO, Counters(lambda: 0, Counters(lambda: 0, tables).snapshot()), **options)


@pytest.mark.parametrize(("label_rate", "most_lost"), [(0, 0.02), (1, 0.013)])
def test_it_keeps_the_ensembles_accuracy_for_a_fraction_of_its_cost(label_rate, most_lost):
    drivers, ensemble = [Driver(TRIO, seed=seed) for seed in range(3)], Hindsight(TRIO).best_ensemble(3)
    for driver in drivers:
        driver.serve(2000, label_rate=label_rate)
    accuracy, cost_ms = np.mean([on_every_photo(driver) for driver in drivers], axis=0)
    assert accuracy > ensemble.accuracy - most_lost
    assert cost_ms < ensemble.mean_cost_ms / 3


def test_a_taught_policy_is_fast_from_its_first_request(taught):
    served = resumed(taught).serve(500)
    assert served.audits < Driver(TRIO).serve(500).audits / 5
    assert served.cost_ms < 8


def test_borrowed_counts_do_for_a_replica_what_its_own_would(taught):
    replica = Driver(TRIO)
    replica.counters.borrow("fleet", taught)
    assert [ran for _, ran, *_ in replica.serve(300)] == [ran for _, ran, *_ in resumed(taught).serve(300)]


def test_effort_trades_speed_for_accuracy(taught):
    quick, usual, careful = (resumed(taught, frozen=True, effort=effort).serve(2000) for effort in (0.1, 1, 10))
    assert quick.cost_ms < usual.cost_ms < careful.cost_ms
    assert quick.accuracy < careful.accuracy


def test_only_the_ratios_of_costs_matter(taught):
    slow = resumed(taught)
    slow.costs_ms = slow.costs_ms * 1024
    assert [ran for _, ran, *_ in slow.serve(300)] == [ran for _, ran, *_ in resumed(taught).serve(300)]


def test_a_model_that_becomes_dear_runs_less(taught):
    driver = resumed(taught)
    assert driver.serve(300).share(0) == 1
    driver.costs_ms = np.array([200.0, 7, 16])  # As when it has to be loaded for each photo.
    driver.serve(300)
    assert driver.serve(300).share(0) < 0.2


def test_pressure_shortens_plans_and_stops_exploring(taught):
    calm, light, busy, swamped = (resumed(taught).serve(1000, load=load) for load in (0, 0.1, 0.5, 1))
    assert light.accuracy == pytest.approx(calm.accuracy, abs=0.002)
    assert swamped.cost_ms <= busy.cost_ms < 0.8 * calm.cost_ms
    assert Driver(TRIO).serve(300, load=0.5).reasons == {Reason.LOAD}


def test_no_step_starts_that_would_miss_the_deadline():
    served = Driver(TRIO).serve(500, deadline_ms=10)
    assert max(cost for *_, cost in served) <= 10
    assert served.audits == 0


def test_plans_run_at_most_b_models():
    served = Driver(FIVE, ensemble_size=2, effort=30).serve(1000)
    assert max(len(ran) for trace, ran, *_ in served if not trace.weight) == 2


@pytest.mark.parametrize("models", [1, 2])
def test_the_smallest_pools_work(models):
    recording = world([3, 4][:models], [1, 5][:models], classes=2)
    served = Driver(recording).serve(1000, label_rate=0.5)
    assert served.accuracy > recording.accuracy.max() - 0.02
    assert served.cost_ms < 3


def test_it_prefers_a_model_that_errs_differently():
    arrays = invent([3.3, 3.3, 3.2, 3.2, 3.2], [1, 2, 2, 2, 2])
    arrays["logits"][1] = arrays["logits"][0]
    driver = Driver(Recording.of(arrays))
    driver.serve(2000, label_rate=1)
    (cell,) = driver.bandit.report().cells
    assert len(cell.plan) > 1
    assert not {0, 1} <= set(cell.plan)


def test_each_cell_gets_its_own_specialist_and_an_empty_one_its_neighbours():
    arrays = invent([4, 4, 4], [1, 1, 10], width=np.tile([40, 2000], 1000), group=np.arange(2000) % 2)
    for model in (0, 1):
        arrays["logits"][model, 1 - model :: 2] = invent([1], [1], seed=0)["logits"][0, 1 - model :: 2]
    driver = Driver(Recording.of(arrays))
    driver.serve(2000)
    assert {cell.name: cell.plan[0] for cell in driver.bandit.report().cells} == {NAMES[2]: 0, NAMES[8]: 1}
    large_and_flat = driver.recording.contexts[1]._replace(contrast=0.01)
    assert driver.bandit.plan(large_and_flat, load=0.5).next() == 1


@pytest.mark.parametrize(("feedback", "rate"), [("labels", 1), ("labels", 0.1), ("thumbs", 1), ("mistakes", 1)])
def test_feedback_overrules_a_majority_that_is_wrong(feedback, rate):
    arrays = invent([4, 4, 4], [1, 2, 4], classes=6)
    arrays["logits"][:2] = arrays["logits"][:2, :, [1, 0, 2, 3, 4, 5]]
    recording = Recording.of(arrays)
    run = simulate(recording, Scenario(requests=6000, feedback=feedback, feedback_rate=rate), 0)
    assert recording.accuracy[0, 0] < 0.7
    assert run.right[4000:].mean() > 0.85


def test_labels_correct_a_model_that_leans_toward_some_classes():
    arrays = invent([2.5], [1])
    arrays["logits"][:, :, :3] += 1.5
    driver = Driver(Recording.of(arrays))
    driver.serve(3000, label_rate=1)
    assert on_every_photo(driver)[0] > driver.recording.accuracy.item() + 0.02


def test_a_tenth_of_the_labels_calibrate_the_scores():
    arrays = invent([3.2, 3.5, 3.8], [1, 7, 16])
    recording = Recording.of(arrays | {"logits": arrays["logits"] / 2})
    errors = [
        simulate(recording, Scenario(requests=requests, feedback_rate=rate), 0).summary(requests // 2)[
            "calibration_error"
        ]
        for requests, rate in ((2000, 0), (20_000, 0.1))
    ]
    assert errors[0] > 0.15
    assert errors[1] < 0.03


def test_reports_of_mistakes_alone_do_not_drag_scores_down():
    run = simulate(TRIO, Scenario(requests=3000, feedback="mistakes"), 0)
    assert run.score[1500:].mean() > 0.7


def test_calibrated_scores_keep_their_order_and_sum_to_at_most_one():
    arrays = invent([1.5, 1.5], [1, 2])
    driver = Driver(Recording.of(arrays | {"logits": arrays["logits"] * 3}))
    driver.serve(1000, label_rate=1)
    outcomes = [driver.ask(photo)[0] for photo in range(300)]
    assert np.mean([trace.confidence - trace.score for _, trace in outcomes]) > 0.1
    for scores, trace in outcomes:
        assert (scores.argmax(), scores.max()) == (trace.answer, pytest.approx(trace.score))
        assert scores.sum() < 1.001


@pytest.mark.parametrize(("classes", "skill"), [(10, 1), (3, 0.8)])
def test_a_model_gone_bad_is_benched_without_labels_and_comes_back(classes, skill):
    recording = world(skill * np.array([3.3, 3.3, 3.5, 3.6, 3.8]), FIVE.costs_ms, classes=classes)
    driver = Driver(recording)
    driver.serve(2000)
    first = driver.bandit.report().cells[0].plan[0]
    driver.serve(2000, garbled=[first])
    assert driver.bandit.report().benched == (recording.steps[first].model,)
    assert first not in driver.bandit.report().cells[0].plan
    assert on_every_photo(driver)[0] > np.delete(recording.accuracy, first).max()
    driver.teach(40)
    assert driver.bandit.report().benched == ()


def test_sound_models_are_never_benched():
    driver = Driver(world([1.5, 2, 3, 4], [1, 2, 4, 8]))
    for _ in range(10):
        driver.serve(400)
        assert driver.bandit.report().benched == ()


def test_a_model_that_always_fails_is_left_out_and_then_not_tried():
    driver = Driver(TRIO)
    assert driver.serve(500, failing=[0]).accuracy > 0.85
    assert driver.bandit.report().benched == (TRIO.steps[0].model,)
    assert driver.serve(1000, failing=[0]).share(0) < 0.3


def test_a_new_model_is_taken_in_and_what_was_known_is_kept():
    recording = world([3, 3.3, 3.5, 5], [1, 7, 16, 1])
    before = Driver(recording, rows=[0, 1, 2])
    before.teach(400)
    after = Driver(recording, before.counters)
    known = before.bandit.report().cells[0].accuracy
    assert after.bandit.report().cells[0].accuracy == known | {recording.steps[3].model: None}
    after.serve(1500)
    assert after.bandit.report().cells[0].plan[0] == 3
    assert Driver(recording, before.counters, rows=[0, 2]).serve(500).audits < 10


def test_old_audits_fade_so_that_it_explores_again(taught):
    driver = Driver(TRIO)
    driver.counters.borrow("past", taught)
    driver.now_s = 60 * 86400
    assert driver.serve(500).audits > 50


def test_frozen_answers_repeat_whatever_the_hour_the_load_and_the_measured_costs():
    learner = Driver(FIVE)
    learner.serve(1500, label_rate=0.5)
    first = frozen(learner)
    second = Driver(FIVE, Counters(lambda: 1e7, learner.counters.snapshot()), frozen=True, seed=5)
    second.costs_ms = FIVE.costs_ms * [1.6, 0.7, 1, 1.3, 0.6]
    for photo in range(300):
        assert np.array_equal(first.ask(photo)[0].scores, second.ask(photo, load=0.9)[0].scores)
    assert first.counters.version == 0


def test_early_exit_saves_two_fifths_of_one_models_compute():
    stages = {"stage": np.arange(4), "exit_weight": np.exp(np.arange(-3.0, 1))}
    recording = world([3, 4, 4.4, 4.5], [1, 1, 1, 1], **stages)
    driver = Driver(recording)
    served = driver.serve(3000, label_rate=0.1)
    assert all(ran == list(range(len(ran))) for _, ran, *_ in served)
    accuracy, cost_ms = on_every_photo(driver)
    assert accuracy > recording.accuracy.item() - 0.01
    assert cost_ms < 0.6 * 4


def test_fifty_models_stay_usable():
    recording = Recording.of(many(50))
    driver, ensemble = Driver(recording), Hindsight(recording).best_ensemble(3)
    driver.serve(8000, label_rate=1)
    accuracy, cost_ms = on_every_photo(driver)
    assert accuracy > ensemble.accuracy - 0.035
    assert cost_ms < ensemble.mean_cost_ms / 3
    assert sum(counts.values.nbytes for counts in driver.counters.snapshot().values()) < 8e6


def test_threads_share_one_policy_and_lose_no_label():
    driver = Driver(FIVE)
    with ThreadPoolExecutor(4) as threads:
        served = list(threads.map(lambda _: driver.serve(500, label_rate=1), range(4)))
    assert min(each.accuracy for each in served) > 0.85
    assert driver.bandit.report().cells[0].labels == 2000
