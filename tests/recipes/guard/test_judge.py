"""The judge sees what one SQNR hides, and not what is merely small."""

import math

import pytest
import torch

from neutron_recipes.accuracy.judge import Judge, compare


def int8(values):
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)
    step = (high - low) / 255
    return (values / step).round() * step


def judged(values, rounding=int8):
    (error,) = compare([values], [rounding(values)])
    return error


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("values", "name"),
    [
        (randn(32, 1, 3) * torch.tensor([1000, 1, 500]), "channel 1 of dimension 1"),
        (randn(32, 1, 1) + 1013, "its variation around 1013"),
        (
            randn(8, 1, 100, 6).sigmoid() * torch.tensor([640, 640, 640, 640, 1, 640]),
            "channel 4 of dimension 2",
        ),
        (torch.cat([randn(32, 1, 200) * 100, randn(32, 1, 9) / 10], 2), "of dimension 1"),
        (randn(1, 1, 2, 64) * torch.tensor([[1000], [1]]), "channel 1 of dimension 1"),
        (randn(32, 1, 2) * torch.tensor([0.4, 0.002]) + torch.tensor([0, 0.5]), "channel 1 of"),
    ],
    ids=["unlike units", "offset", "scores beside boxes", "joined", "one sample", "no score"],
)
def test_a_lost_part_is_named_and_sets_the_figure(values, name):
    error = judged(values)
    assert error.sqnr_db > 35
    assert error.worst_db < 10
    assert name in error.lost_part.name
    assert name in str(error)


@pytest.mark.parametrize(
    "values",
    [
        randn(4, 1, 1000),
        (randn(32, 1, 8, 4, 4) - torch.linspace(0, 4, 8).view(8, 1, 1)).relu(),
        (randn(32, 1, 10) * 3 - torch.linspace(0, 20, 10)).softmax(2),
        randn(32, 1, 10) / 1000 + torch.linspace(-1, 1, 10),
        randn(32, 1, 4) * torch.tensor([1e-3, 1e-5, 1e-4, 2e-5])
        + torch.tensor([1, -0.5, 0.3, 0.7]),
        randn(32, 1, 64) * torch.logspace(-3, 0, 64),
        torch.zeros(8, 1, 4) + torch.tensor([0, 1e-3, 1, 5]),
        randn(32, 1, 3) * torch.tensor([1, 3e-8, -1]),
    ],
    ids=[
        "logits",
        "idle channels",
        "rare classes",
        "untrained",
        "unevenly so",
        "no gap",
        "constant",
        "dust",
    ],
)
def test_what_is_small_among_its_like_is_not_lost(values):
    error = judged(values)
    assert error.lost_part is None
    assert error.worst_db == error.sqnr_db > 30


def test_small_boxes_beside_large_ones_show_in_the_variation():
    sizes = torch.logspace(-2, 0, 64)[:, None]
    error = judged(randn(16, 1, 64, 4) * 0.1 * sizes + 1)
    assert error.sqnr_db > 50
    assert error.variation_db < 10
    assert "in how it varies between samples" in str(error)


def test_indices_count_by_the_share_that_is_equal():
    classes = torch.arange(100)[:, None] % 10
    error = judged(classes, lambda each: each.where(each != 3, 9))
    assert (error.equal_share, error.sqnr_db) == (0.9, pytest.approx(20))
    # A count that is off by one is not ruined.
    assert judged(100 * classes, lambda each: each + 1).sqnr_db > 40


def test_a_mask_is_passed_over_and_nan_is_not():
    values = randn(8, 1, 4).index_fill(2, torch.tensor(0), -math.inf)
    assert judged(values, lambda each: each.clamp(min=-9)).sqnr_db == 200
    assert judged(values, lambda each: each * math.nan).sqnr_db == -200


def test_sample_by_sample_gives_the_same():
    values, judge = randn(16, 1, 3) * torch.tensor([1000, 1, 500]), Judge()
    for wanted, got in zip(values, int8(values), strict=True):
        judge.add([wanted[None]], [got[None]])
    (error,), whole = judge.errors(), judged(values)
    assert (error.sqnr_db, error.worst_db) == pytest.approx((whole.sqnr_db, whole.worst_db))
