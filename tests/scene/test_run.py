import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from perceptual_laga import InputError, Scene
from perceptual_laga.language import field
from perceptual_laga.scene import run
from tests.scene import toy


def test_a_moved_run_opens_from_its_folder_or_its_config_which_is_never_read(scene, tmp_path):
    moved = toy.save(tmp_path / "before").rename(tmp_path / "after")
    (moved / "config.yml").write_text("!!python/object/apply:sys.exit [3]")

    for path in (moved, str(moved / "config.yml")):
        loaded = Scene.load(path, "cpu")
        assert [each.to_dict() for each in loaded.objects] == [each.to_dict() for each in scene.objects]
        assert np.array_equal(loaded.render(toy.DISTORTED).color, scene.render(toy.DISTORTED).color)


def test_opening_a_run_imports_nothing_heavy(tmp_path):
    heavy = {"nerfstudio", "viser", "gsplat", "numba", "scipy", "sklearn", "cv2", "transformers", "matplotlib"}
    code = (
        "import sys, perceptual_laga.cli.commands; assert perceptual_laga.Scene.load(sys.argv[1]).objects[0].to_dict();"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code, toy.save(tmp_path)], text=True).split()
    assert heavy.isdisjoint(modules)


def test_a_field_stays_with_the_gaussians_that_it_was_built_on(tmp_path):
    first = toy.save(tmp_path / "first")
    (field_file,) = first.glob("language-*.pt")
    shifted = replace(toy.gaussians(), means=toy.gaussians().means + 1)

    run.save_splat(tmp_path / "other", shifted, toy.views(), toy.FRAME)
    shutil.copy(field_file, tmp_path / "other")
    assert not Scene.load(tmp_path / "other").has_language

    toy.save(first, language=False)
    assert Scene.load(first).has_language
    run.save_splat(first, shifted, toy.views(), toy.FRAME)
    assert not run.has_language(first)


def test_a_field_of_another_length_is_not_saved(tmp_path):
    run.save_splat(tmp_path, toy.gaussians().map(lambda tensor: tensor[1:]), toy.views(), toy.FRAME)
    with pytest.raises(ValueError, match="other Gaussians"):
        run.save_language(tmp_path, toy.field())


def test_what_is_not_a_run_is_refused_with_the_remedy(tmp_path):
    inner = toy.save(tmp_path / "outputs" / "sofa" / "perceptual-laga" / "2030-01-01", language=False)
    (tmp_path / "training").mkdir()
    (tmp_path / "training" / "config.yml").touch()
    remedies = {"nowhere": "does not exist", "outputs": re.escape(str(inner)), "training": "still training"}
    for name, remedy in remedies.items():
        with pytest.raises(InputError, match=remedy):
            Scene.load(tmp_path / name)


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: stored.pop("frame"),
        lambda stored: stored["views"][0].update(name="../outside.jpg"),
        lambda stored: stored["views"][0].update(name="/outside.jpg"),
        lambda stored: stored.update(key="../outside"),
        lambda stored: stored["gaussians"].update(quats=stored["gaussians"]["means"]),
    ],
)
def test_a_splat_file_that_lacks_a_part_or_points_elsewhere_is_refused(tmp_path, damage):
    path = toy.save(tmp_path, language=False) / run.SPLAT_FILE
    damage(stored := run.FORMAT.load(path))
    run.FORMAT.save(path, stored)
    with pytest.raises(InputError, match=r"splat\.pt (is damaged|lacks)"):
        Scene.load(tmp_path)


@pytest.mark.parametrize(
    "damage",
    [lambda stored: stored.pop("baselines"), lambda stored: stored["objects"]["parents"][toy.CUP].fill_(toy.CUP_TOP)],
)
def test_a_field_that_lacks_a_part_or_makes_an_object_its_own_part_is_refused(tmp_path, damage):
    (path,) = toy.save(tmp_path).glob("language-*.pt")
    damage(stored := field.FORMAT.load(path))
    field.FORMAT.save(path, stored)
    with pytest.raises(InputError, match=path.name):
        Scene.load(tmp_path)
