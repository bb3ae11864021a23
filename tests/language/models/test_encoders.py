import json
import subprocess
import sys

import open_clip
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from skimage import data
from torchvision.transforms.functional import normalize, resize, to_tensor
from transformers import AutoTokenizer, SiglipModel

from perceptual_laga.errors import InputError
from perceptual_laga.language.models import load_encoder
from perceptual_laga.language.models.files import ModelFiles

SIGLIP = "google/siglip2-base-patch16-224"
TEXTS = ["a cup of coffee", "a cat", "一只猫", "une tasse de café"]
SMALL_CLIP = {
    "model_cfg": {
        "embed_dim": 24,
        "vision_cfg": {"image_size": 32, "layers": 2, "width": 64, "patch_size": 16},
        "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2},
    },
    "preprocess_cfg": {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.25]},
}


def crops(size):
    return torch.stack([resize(to_tensor(photo), [size, size]) for photo in (data.coffee(), data.chelsea())])


@pytest.fixture(scope="module")
def stock_clip():
    torch.manual_seed(0)
    return open_clip.CLIP(**SMALL_CLIP["model_cfg"]).eval()


@pytest.fixture(scope="module")
def clip_folder(stock_clip, tmp_path_factory):
    """Random weights, laid out as open_clip's models are on the hub."""
    folder = tmp_path_factory.mktemp("clip")
    (folder / "open_clip_config.json").write_text(json.dumps(SMALL_CLIP))
    save_file(stock_clip.state_dict(), folder / "open_clip_model.safetensors")
    torch.save(stock_clip.state_dict(), folder / "open_clip_pytorch_model.bin")
    return folder


@pytest.fixture(scope="module")
def siglip(device):
    return load_encoder(SIGLIP, device)


@pytest.fixture(scope="module")
def clip(clip_folder, device):
    return load_encoder(str(clip_folder), device)


@pytest.fixture(params=["siglip", "clip"])
def encoder(request, siglip, clip):
    return {"siglip": siglip, "clip": clip}[request.param]


@torch.no_grad()
def test_siglip_gives_what_transformers_gives(siglip, load_in):
    files = ModelFiles(SIGLIP)
    tokenizer = AutoTokenizer.from_pretrained(SIGLIP)
    tokens = tokenizer(TEXTS, padding="max_length", max_length=64, return_tensors="pt").input_ids
    stock = SiglipModel.from_pretrained(SIGLIP)(tokens, 2 * crops(224) - 1)
    from_folder = load_in(torch.float32, load_encoder, files.find("config.json").parent)
    torch.testing.assert_close(from_folder.texts(TEXTS), stock.text_embeds, atol=1e-5, rtol=0)
    torch.testing.assert_close(from_folder.images(crops(224)), stock.image_embeds, atol=1e-5, rtol=0)
    assert F.cosine_similarity(siglip.texts(TEXTS).cpu(), stock.text_embeds).min() > 0.999
    assert F.cosine_similarity(siglip.images(crops(224)).cpu(), stock.image_embeds).min() > 0.999


@pytest.mark.parametrize("file", ["", "open_clip_pytorch_model.bin"])
@torch.no_grad()
def test_clip_gives_what_open_clip_gives(stock_clip, clip_folder, load_in, file):
    ours = load_in(torch.float32, load_encoder, clip_folder / file)
    images, texts, _ = stock_clip(normalize(crops(32), **SMALL_CLIP["preprocess_cfg"]), open_clip.tokenize(TEXTS))
    torch.testing.assert_close(ours.images(crops(ours.size)), images)
    torch.testing.assert_close(ours.texts(TEXTS), texts)


def test_a_clip_with_a_timm_tower_is_refused(tmp_path):
    model = SMALL_CLIP["model_cfg"] | {"vision_cfg": {"timm_model_name": "convnext_base"}}
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": model}))
    with pytest.raises(InputError, match="outside open_clip"):
        load_encoder(str(tmp_path), "cpu")


def test_siglip_matches_photos_with_their_names_in_any_script(siglip):
    assert (siglip.texts(TEXTS) @ siglip.images(crops(siglip.size)).T).argmax(1).tolist() == [0, 1, 1, 0]


def test_embeddings_are_float32_and_of_unit_length(encoder):
    for embeddings in (encoder.texts(TEXTS[:2]), encoder.images(crops(encoder.size))):
        torch.testing.assert_close(embeddings.norm(dim=1).cpu(), torch.ones(2))
    assert encoder.texts([]).shape == encoder.images(crops(encoder.size)[:0]).shape == (0, encoder.dim)


def test_embeddings_keep_their_order_across_batches(clip):
    texts = [f"box number {index}" for index in range(70)]
    assert (clip.texts(texts) @ clip.texts(texts[::-1]).T).argmax(1).tolist() == list(range(70))[::-1]


def test_case_spacing_and_the_way_accents_are_typed_change_nothing(encoder):
    assert torch.equal(encoder.texts([" CAFE\u0301\tCup\n"]), encoder.texts(["café cup"]))


def test_long_text_is_cut_with_a_notice(encoder, caplog):
    encoder.texts(["mug " * 60])
    assert not caplog.records
    assert torch.equal(encoder.texts(["mug " * 200]), encoder.texts(["mug " * 200 + "cat"]))
    assert "too long" in caplog.text


def test_a_query_is_silent_and_imports_no_network_library():
    script = f"""
import sys
from perceptual_laga.language.models import load_encoder
load_encoder({SIGLIP!r}, "cpu").texts(["a mug"])
assert not {{"transformers", "open_clip", "segment_anything"}} & set(sys.modules)
"""
    load_encoder(SIGLIP, "cpu")  # A download would show its progress.
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
