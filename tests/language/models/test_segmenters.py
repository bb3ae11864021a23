import pytest
import torch
import torch.nn.functional as F
from segment_anything import build_sam_vit_b
from skimage import data
from transformers import Sam2Model

from perceptual_laga.language.models import load_segmenter, sam
from perceptual_laga.language.models.files import ModelFiles, read_tensors
from perceptual_laga.language.models.layers import standardized
from perceptual_laga.language.models.segmenter import original_names

SAM2, SAM = "facebook/sam2.1-hiera-tiny", "facebook/sam-vit-base"
PHOTO = torch.from_numpy(data.coffee()).permute(2, 0, 1)
POINTS = torch.tensor([[0.48, 0.36], [0.25, 0.7], [0.9, 0.5], [0.6, 0.72], [0.05, 0.1]])
BOXES = torch.tensor([[0.28, 0.04, 0.69, 0.77], [0.53, 0.16, 0.71, 0.82]])


def iou(first, second):
    first, second = first.cpu() > 0, second.cpu() > 0
    return (first & second).sum((-2, -1)) / (first | second).sum((-2, -1))


def canvas(photo, height, width):
    pixels = standardized(F.interpolate(photo[None] / 255, (height, width), mode="bilinear", antialias=True))
    return F.pad(pixels, (0, 1024 - width, 0, 1024 - height))


@pytest.fixture(scope="module")
def exact(load_in):
    return load_in(torch.float32, load_segmenter, SAM2).look(PHOTO)


@pytest.fixture(scope="module")
def embedded(device):
    return load_segmenter(SAM2, device).look(PHOTO)


@torch.no_grad()
def test_sam2_gives_what_transformers_gives(exact):
    stock = Sam2Model.from_pretrained(SAM2)
    features = stock.get_image_embeddings(canvas(PHOTO, 1024, 1024))
    for ours, prompt in (
        (exact.points(POINTS), {"input_points": POINTS[None, :, None] * 1024 - 0.5}),
        (exact.boxes(BOXES), {"input_boxes": BOXES[None] * 1024 - 0.5}),
    ):
        theirs = stock(image_embeddings=features, **prompt)
        torch.testing.assert_close(ours.logits, theirs.pred_masks[0], atol=2e-3, rtol=0)
        torch.testing.assert_close(ours.quality, theirs.iou_scores[0], atol=1e-4, rtol=0)


def test_the_devices_own_precision_gives_nearly_the_same_masks(embedded, exact):
    ours, theirs = embedded.points(POINTS), exact.points(POINTS)
    assert ours.logits.dtype == ours.quality.dtype == torch.float32
    assert iou(ours.logits, theirs.logits)[theirs.quality > 0.7].min() > 0.95
    torch.testing.assert_close(ours.quality.cpu(), theirs.quality, atol=0.08, rtol=0)


def test_coarse_masks_of_large_things_are_close_to_the_exact_ones(embedded):
    coarse, fine = embedded.points(POINTS, coarse=True), embedded.points(POINTS)
    assert coarse.logits.shape == (5, 3, 128, 128)
    assert iou(coarse.logits, F.avg_pool2d(fine.logits, 2))[fine.quality.cpu() > 0.7].median() > 0.85


def test_decoding_only_outlines_gives_the_same_good_masks(exact):
    for decode, places in ((exact.points, POINTS), (exact.boxes, BOXES)):
        ours, full = decode(places, outlines_above=0.7), decode(places)
        good = full.quality > 0.7
        assert torch.equal(ours.quality, full.quality)
        assert iou(ours.logits, full.logits)[good].min() > 0.99
        assert 0 < torch.isclose(ours.logits, full.logits, atol=1e-4).float().mean() < 0.6


@pytest.mark.parametrize("seed", range(3))
def test_a_prompts_masks_do_not_depend_on_its_neighbours_in_the_call(exact, seed):
    generator = torch.Generator().manual_seed(seed)
    points = torch.rand(5 + seed, 2, generator=generator)
    chosen = torch.randperm(len(points), generator=generator)[: 1 + seed]
    torch.testing.assert_close(
        exact.points(points[chosen]).logits, exact.points(points).logits[chosen], atol=1e-3, rtol=0
    )


def test_no_prompts_give_no_masks(embedded):
    for proposals in (embedded.points(torch.empty(0, 2)), embedded.boxes(torch.empty(0, 4))):
        assert proposals.logits.shape == (0, 3, 256, 256)
        assert proposals.quality.shape == (0, 3)


def test_sam_finds_the_same_cup_as_sam2_in_a_photo_that_it_pads(device, exact):
    ours, theirs = load_segmenter(SAM, device).look(PHOTO), exact.boxes(BOXES[:1])
    cup = theirs.logits[:, theirs.quality.argmax()]
    assert iou(ours.boxes(BOXES[:1]).logits[0], cup).max() > 0.8
    assert iou(ours.boxes(BOXES[:1], coarse=True).logits[0], F.avg_pool2d(cup, 2)).max() > 0.8


def shallow_sam():
    """ViT-B cut to its first block, which is as good a source of features as any and far quicker."""
    model = build_sam_vit_b()
    del model.image_encoder.blocks[1:]
    return model


@torch.no_grad()
def test_an_original_checkpoint_gives_what_segment_anything_gives(load_in, tmp_path, monkeypatch):
    stock = shallow_sam()
    tensors = original_names(read_tensors(ModelFiles(SAM).weights("model.safetensors")))
    stock.load_state_dict({key: tensors.get(key, value) for key, value in stock.state_dict().items()})
    torch.save(stock.state_dict(), tmp_path / "sam_vit_b.pth")
    monkeypatch.setitem(sam.BUILDERS, 768, shallow_sam)

    photo, size = PHOTO[:, :, :300], torch.tensor([768, 1024])
    ours = load_in(torch.float32, load_segmenter, tmp_path / "sam_vit_b.pth").look(photo)
    features = stock.image_encoder(canvas(photo, 1024, 768))
    for proposals, points, boxes in (
        (ours.points(POINTS), (POINTS[:, None] * size - 0.5, torch.ones(len(POINTS), 1)), None),
        (ours.boxes(BOXES), None, BOXES * size.repeat(2) - 0.5),
    ):
        prompts = stock.prompt_encoder(points, boxes, None)
        logits, quality = stock.mask_decoder(features, stock.prompt_encoder.get_dense_pe(), *prompts, True)
        expected = F.interpolate(logits[..., :192], 256, mode="bilinear")
        torch.testing.assert_close(proposals.logits, expected, atol=2e-3, rtol=1e-3)
        torch.testing.assert_close(proposals.quality, quality, atol=1e-4, rtol=0)
