import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from edged_training import equations
from edged_training.settings import PAPER_RECIPE, Joint
from edged_training.trainer import schedule

RIGHT_THEN_WRONG = torch.tensor([True, False])
scores = st.integers(2, 10**7).flatmap(lambda photos: st.tuples(st.integers(0, photos), st.just(photos)))


def test_equation_1_divides_each_shallower_head_by_e():
    assert equations.loss_weights(4) == approx([0.049787, 0.135335, 0.367879, 1], abs=1e-6)
    assert equations.loss_weights(3, k=2) == approx([0.067668, 0.183940, 1], abs=1e-6)
    assert equations.loss_weights(1) == [1]


def test_equation_2_sums_the_heads_weighted_losses():
    heads = [torch.tensor([[0.25, 0.75]]).log(), torch.tensor([[0.5, 0.5]]).log()]
    loss = equations.joint_loss(heads, torch.tensor([0]), torch.ones(1), equations.loss_weights(2))
    assert loss.item() == approx(0.367879 * 1.386294 + 0.693147)


def test_equation_3_gives_added_heads_mu_of_their_weight():
    heads = [torch.tensor([0.9, 0.1]), torch.tensor([0.8, 0.2]), torch.tensor([0.4, 0.6])]
    output = equations.joint_output(heads, equations.exit_weights(3, mu=0.5))
    assert output.tolist() == approx([0.608053, 0.643555], abs=1e-6)


@pytest.mark.parametrize(
    ("right", "epsilon", "vote"), [(9000, 10, 0.219722), (9995, 10, 0.760040), (6000, 1, 0.405465)]
)
def test_equation_4_is_the_log_odds_over_epsilon(right, epsilon, vote):
    assert equations.vote_weight(right, 10_000, epsilon) == approx(vote, abs=1e-6)


@given(scores)
def test_a_vote_is_finite_positive_and_never_falls_as_accuracy_grows(score):
    right, photos = score
    assert 0 < equations.vote_weight(right, photos) <= equations.vote_weight(min(right + 1, photos), photos) < math.inf


def test_equation_5_holds_where_it_favours_wrong_photos():
    weights = equations.reweigh(torch.tensor([3.0, 5.0]), RIGHT_THEN_WRONG, vote=1)
    assert weights.tolist() == approx([3 * 2 * 0.367879, 5 * 0.5 * 2.718282], rel=1e-5)


def test_at_90_percent_wrong_photos_gain_where_equation_5_would_make_them_lose():
    weights = equations.reweigh(torch.ones(2), RIGHT_THEN_WRONG, equations.vote_weight(90, 100))
    assert weights.tolist() == approx([0.802742, 1.245731], rel=1e-5)


@given(scores, st.sampled_from([1, 10, 100]))
def test_wrong_photos_gain_and_right_ones_lose_at_any_accuracy(score, epsilon):
    right, wrong = equations.reweigh(torch.ones(2), RIGHT_THEN_WRONG, equations.vote_weight(*score, epsilon)).tolist()
    assert 0 < right <= 1 <= wrong < math.inf


def test_equation_6_scales_each_photos_label_by_its_weight():
    logits = torch.tensor([[0.5, 0.5], [0.9, 0.1]]).log()
    loss = equations.joint_loss([logits], torch.tensor([0, 1]), torch.tensor([0.5, 2.0]), [1])
    assert loss.item() == approx((0.5 * 0.693147 + 2 * 2.302585) / 2)


def test_equation_7_lets_the_heavier_network_outvote_the_surer():
    output = equations.joint_output([torch.tensor([0.9, 0.1]), torch.tensor([0.3, 0.7])], [0.1, 0.4])
    assert output.tolist() == approx([0.21, 0.29])


def test_the_papers_recipe_restarts_after_1_3_7_epochs_and_ends_annealed_at_511():
    recipe = Joint(**PAPER_RECIPE)
    assert (recipe.epochs, recipe.batch_size, recipe.learning_rate, recipe.cutout * recipe.size) == (511, 128, 0.1, 16)
    assert [epoch for epoch in range(511) if schedule(epoch, recipe) == 1] == [0, 1, 3, 7, 15, 31, 63, 127, 255]
    assert schedule(383, recipe) == approx(0.5)
    assert schedule(510.99, recipe) < 1e-6


@given(st.integers(1, 600), st.booleans())
def test_a_run_of_any_length_ends_annealed(epochs, restarts):
    assert schedule(epochs - 0.01, Joint(epochs=epochs, restarts=restarts)) < 1e-3
