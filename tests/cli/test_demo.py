import shutil
import statistics

from perceptual_laga import Scene
from perceptual_laga.evaluation.labels import read_labels
from perceptual_laga.evaluation.protocols import iou
from tests.commands import run


def test_the_demo_trains_answers_and_does_not_train_twice(tiny_capture, splat_run, tmp_path):
    shutil.copytree(tiny_capture, tmp_path / "outputs" / "demo" / "capture")
    quick = ["--pipeline.splat", splat_run, "--pipeline.language.key-photos", 2]

    first = run("perceptual-laga", "demo", "--no-viewer", "--", *quick, cwd=tmp_path)
    again = run("perceptual-laga", "demo", "--no-viewer", cwd=tmp_path)

    (folder,) = tmp_path.glob("outputs/demo/perceptual-laga/*")
    duck = Scene.load(folder).query("rubber duck")
    labels = read_labels(tiny_capture).photos.items()
    overlaps = [
        iou(duck.mask(photo), each.mask) for photo, some in labels for each in some if each.query == "rubber duck"
    ]
    assert statistics.fmean(overlaps) > 0.4 and "No match" not in again.stdout
    best = duck.objects[0]
    assert f"$ perceptual-laga query {folder.relative_to(tmp_path)} 'rubber duck'" in again.stdout
    assert [str(best.id), best.name.split()[0]] in [line.split()[:2] for line in again.stdout.splitlines()]
    assert first.stdout.endswith(again.stdout)
