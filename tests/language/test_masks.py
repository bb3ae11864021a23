import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from perceptual_laga.language import crops, prompts
from perceptual_laga.language.masks import GRID, Masks, bounds, holes
from perceptual_laga.language.models import Proposals

EVERYWHERE = torch.ones(GRID, GRID, dtype=torch.bool)


def box(left, top, right, bottom):
    inside = torch.zeros(GRID, GRID, dtype=torch.bool)
    inside[top:bottom, left:right] = True
    return inside


def masks_of(*inside, quality=None):
    count = len(inside)
    return Masks(255 * torch.stack(inside).byte(), torch.tensor(quality or [0.9] * count), torch.zeros(count).long())


def test_a_prompts_masks_get_their_levels_by_area_and_doubtful_ones_are_dropped():
    sharp = 20 * torch.stack([box(0, 0, 20, 20), box(0, 0, 90, 90), box(0, 0, 50, 50)]) - 10.0
    proposals = Proposals(torch.stack([sharp, sharp, 0.05 * sharp]), torch.tensor([[0.9] * 3, [0.5] * 3, [0.9] * 3]))
    assert Masks.accepted(proposals, EVERYWHERE).levels.tolist() == [2, 0, 1]
    assert Masks.accepted(proposals, box(0, 0, 60, 60)).levels.tolist() == [2, 1]


def test_near_copies_give_way_to_the_best_and_specks_go():
    speckled = box(10, 10, 60, 60) | box(200, 200, 203, 203)
    kept = masks_of(box(10, 10, 61, 60), speckled, box(10, 10, 30, 30), quality=[0.8, 0.95, 0.75]).distinct()
    assert torch.equal(kept.inside, torch.stack([box(10, 10, 60, 60), box(10, 10, 30, 30)]))


@given(st.lists(st.tuples(*[st.integers(0, 127)] * 2, *[st.integers(128, GRID)] * 2), min_size=1, max_size=5))
def test_bounds_overlaps_and_storage_agree_with_the_plain_forms(boxes):
    masks = masks_of(*(box(*sides) for sides in boxes))
    a, b = masks.inside[:, None], masks.inside
    ious = (a & b).sum(dim=(2, 3)).double() / (a | b).sum(dim=(2, 3))
    for above in (0.21, 0.51, 0.81):
        assert torch.equal(masks[[0]].include(b, above), ious[0] > above)
    odd = b.sum(dim=0).numpy() % 2 == 1
    assert (holes(odd) == ndimage.binary_fill_holes(odd) & ~odd).all()
    assert (bounds(b) * GRID).tolist() == [list(sides) for sides in boxes]
    assert torch.equal(Masks.from_payload(masks.to_payload()).coverage, masks.coverage)
    assert masks.to_payload()["coverage"].numel() < masks.coverage.numel() / 50


def test_a_thing_too_small_for_a_grid_gets_a_point():
    small = box(100, 40, 107, 47)
    points = (prompts.patch_points(torch.where(small, 0.9, 0.2).expand(3, -1, -1)) * GRID).long()
    assert small[points[:, 1], points[:, 0]].any()


def test_a_point_is_covered_by_the_finest_of_a_prompts_masks_only():
    logits = 2.0 * torch.stack([box(0, 0, 200, 200), box(0, 0, 100, 20), box(0, 0, 120, 120)]) - 1
    points = torch.tensor([[90, 10], [10, 90]]) / GRID
    assert prompts.times_covered(points, Proposals(torch.stack([logits] * 2), torch.ones(2, 3))).tolist() == [2, 0]


def test_a_hole_in_its_support_gets_a_box():
    boxes = prompts.standout_boxes(masks_of(box(0, 100, 256, 256) & ~box(40, 120, 80, 200)))
    assert [40, 120, 80, 200] in (boxes * GRID).tolist()


def test_crops_hide_what_stands_on_an_object():
    thing = box(110, 110, 140, 140)
    photo = torch.where(thing, torch.tensor([1.0, 0, 0])[:, None, None], 0.4)
    supports = masks_of(box(80, 80, 170, 170) & ~thing, ~thing, thing).coverage
    together = crops.in_context(photo, supports, 64)
    reddish = (together[:, 0] - together[:, 1] > 0.3).float().mean(dim=(1, 2))
    assert reddish[:2].max() < 0.05 and reddish[2] > 0.6
    torch.testing.assert_close(together, torch.cat([crops.in_context(photo, one, 64) for one in supports.split(1)]))
    half = crops.blanked(photo, masks_of(box(110, 110, 140, 125)).coverage, 64)
    assert half[0, 0].mean().item() == pytest.approx(0.5, abs=0.05)
