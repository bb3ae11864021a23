"""The whole stage with the real models, on the demo's scene and against its exact labels."""

from unittest import mock

import pytest
import torch

from perceptual_laga import ranks
from perceptual_laga.demo import write_capture
from perceptual_laga.errors import InputError
from perceptual_laga.evaluation.report import evaluate
from perceptual_laga.language.field import LanguageField
from perceptual_laga.language.models import Encoder, Segmenter
from perceptual_laga.language.settings import LanguageSettings
from perceptual_laga.language.stage import LanguageStage
from perceptual_laga.perceptual.seeding import seed_parameters
from perceptual_laga.perceptual.settings import ReconstructionSettings
from perceptual_laga.perceptual.training import Reconstruction
from perceptual_laga.plugin.data import read_capture
from perceptual_laga.progress import Progress
from perceptual_laga.scene import Scene
from perceptual_laga.splat.decoding import Shot
from perceptual_laga.splat.gaussians import Gaussians
from perceptual_laga.splat.photos import Photos
from tests.jobs import run_job

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stage") / "capture"
    write_capture(folder, photos=16, width=256, height=192, seed=1)
    return folder


@pytest.fixture(scope="module")
def trained(folder):
    capture, settings = read_capture(folder, 1024), ReconstructionSettings(max_gaussians=20_000)
    run = Reconstruction(seed_parameters(capture, settings, DEVICE, 0), capture.photos.training(), settings, 400, 0)
    while not run.finished:
        run.step()
    return capture, Gaussians.of(run.params).map(torch.Tensor.detach)


@pytest.fixture(scope="module")
def build(trained):
    capture, gaussians = trained
    photos = capture.photos.training()

    def build(**options):
        field = LanguageStage(LanguageSettings(**options), DEVICE).build(gaussians, photos, 0, Progress())
        return Scene(gaussians, capture.photos.views, capture.frame, field)

    return build


@pytest.fixture(scope="module")
def scene(build):
    return build(key_photos=5)


def test_things_are_found_by_name_and_absent_ones_are_not(scene, folder):
    report = evaluate(scene, folder / "label", absent=["bicycle", "grand piano", "elephant"])
    scores = report.protocols["occluded"].by_query()
    assert report.metrics()["miou"] > 50
    assert min(scores["rubber duck"], scores["soccer ball"]) > 70
    assert not any(report.absent.values())


def test_a_second_build_runs_no_model_and_gives_the_same_field(scene, build, monkeypatch):
    for model, method in ((Segmenter, "look"), (Encoder, "images"), (Encoder, "texts")):
        monkeypatch.delattr(model, method)
    again = build(key_photos=5).field
    assert torch.equal(again.objects.cells, scene.field.objects.cells)
    assert torch.equal(again.descriptors.vectors, scene.field.descriptors.vectors)


def build_on_a_rank(gaussians, shots):
    stage = LanguageStage(LanguageSettings(key_photos=2), DEVICE)
    with mock.patch.object(stage.segmenter, "look", wraps=stage.segmenter.look) as look:
        field = stage.build(gaussians, Photos.open(shots, 1024), 0, Progress())
    return ranks.index(), look.call_count, field


def test_two_ranks_share_the_photos_and_the_cache_and_end_with_the_field_of_one(trained, build, monkeypatch, tmp_path):
    monkeypatch.setenv("PERCEPTUAL_LAGA_CACHE", str(tmp_path / "cache"))
    photos = trained[0].photos.training()
    shots = [Shot(photos.path(i), view.lens, view.camera.world_to_camera) for i, view in enumerate(photos.views)]

    results = run_job(2, tmp_path, build_on_a_rank, trained[1], shots)

    for model, method in ((Segmenter, "look"), (Encoder, "images"), (Encoder, "texts")):
        monkeypatch.delattr(model, method)
    alone = build(key_photos=2).field
    assert [result[:2] for result in results] == [(0, 1), (1, 1)] and len(alone.objects) > 10
    for *_, field in results:
        assert torch.equal(field.objects.cells, alone.objects.cells) and field.names == alone.names
        torch.testing.assert_close(field.descriptors.vectors, alone.descriptors.vectors)


def test_a_stored_field_gives_the_same_answers(scene, tmp_path):
    scene.field.save(tmp_path / "field.pt")
    stored = Scene(scene.gaussians, scene.views.values(), scene.frame, LanguageField.load(tmp_path / "field.pt"))
    assert torch.equal(stored.query("rubber duck").scores, scene.query("rubber duck").scores)


def test_the_papers_recipe_finds_things_too_but_never_says_no_match(build, folder):
    recipe = {"follow_objects": False, "grouping": "affinity", "blank_crops": True, "relevance": "canonical"}
    paper = build(key_photos=3, point_grid=8, **recipe)
    report = evaluate(paper, folder / "label", absent=["bicycle"])
    assert max(report.protocols["occluded"].by_query().values()) > 50
    assert report.absent == {"bicycle": True}


@pytest.mark.parametrize("option", [{"key_photos": 0}, {"segmenter": "./no/such/folder"}])
def test_a_bad_option_is_refused_by_name(option):
    with pytest.raises(InputError, match=f"--pipeline.language.{next(iter(option)).replace('_', '-')}"):
        LanguageStage(LanguageSettings(**option), DEVICE)
