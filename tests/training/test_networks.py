import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from torch.utils.flop_counter import FlopCounterMode

from edged_training.architectures import build
from edged_training.augmentation import augment
from edged_training.settings import Joint


def millions(**settings):
    with torch.device("meta"):
        return build(Joint(**settings), 10).size() / 1e6


@pytest.mark.parametrize("heads", ["none", "paper"])
@pytest.mark.parametrize(
    ("arch", "published"), [("vgg16", 15.00), ("resnet18", 11.18), ("densenet-bc", 0.79), ("mobilenetv2", 2.29)]
)
def test_parameter_counts_are_those_of_tables_1_and_3(arch, published, heads):
    assert millions(arch=arch, heads=heads) == approx(published, rel=0.03)


@pytest.mark.parametrize(("width", "published"), [(1 / 2, 2.8), (1 / 4, 0.7)])
def test_narrow_resnets_have_the_parameters_of_table_2(width, published):
    assert millions(width=width) == approx(published, rel=0.03)


@pytest.mark.parametrize(
    ("arch", "sides"),
    [
        ("vgg16", [32, 16, 8, 4, 1]),
        ("resnet18", [32, 16, 8, 4]),
        ("densenet-bc", [32, 16, 8]),
        ("mobilenetv2", [32, 16, 8, 4]),
    ],
)
@pytest.mark.parametrize(("heads", "width"), [("paper", 0.01), ("exits", 0.13)])
def test_every_scale_has_a_head_at_any_width(arch, sides, heads, width):
    features, found = torch.zeros(2, 3, 32, 32), []
    for stage in build(Joint(arch=arch, width=width, heads=heads), 7).stages:
        logits, features = stage(features)
        assert logits.shape == (2, 7)
        found.append(features.shape[2])
    assert found == sides


@pytest.mark.parametrize("size", [32, 45, 224])
@pytest.mark.parametrize(
    ("arch", "share"), [("vgg16", 0.15), ("resnet18", 0.05), ("densenet-bc", 0.25), ("mobilenetv2", 0.03)]
)
def test_exits_add_little_arithmetic(arch, share, size):
    def operations(heads):
        with torch.device("meta"), FlopCounterMode(display=False) as counter:
            build(Joint(arch=arch, heads=heads), 10)(torch.zeros(2, 3, size, size))
        return counter.get_total_flops()

    assert 1 < operations("exits") / operations("none") < 1 + share


@given(st.integers(0, 2**31), st.booleans())
def test_augmentation_is_a_crop_of_the_padded_picture_perhaps_mirrored(seed, flip):
    torch.manual_seed(seed)
    picture = torch.rand(1, 3, 16, 24) + 1
    padded = torch.nn.functional.pad(picture, (3, 3, 2, 2))
    crops = [padded[..., top : top + 16, left : left + 24] for top in range(5) for left in range(7)]
    moved = augment(picture, flip, cutout=0)
    assert any(moved.equal(crop) or (flip and moved.equal(crop.flip(3))) for crop in crops)


def test_cutout_erases_a_square_of_half_the_side():
    torch.manual_seed(0)
    middles = augment(torch.ones(500, 3, 32, 32), flip=True, cutout=0.5)[:, 0, 4:-4, 4:-4]  # Which no shift uncovers.
    assert (middles == 0).sum((1, 2)).max() == 16 * 16
