import shutil

from perceptual_laga import Scene
from tests.commands import run


def test_the_demo_trains_answers_and_does_not_train_twice(tiny_capture, splat_run, tmp_path):
    shutil.copytree(tiny_capture, tmp_path / "outputs" / "demo" / "capture")
    quick = ["--pipeline.splat", splat_run, "--pipeline.language.key-photos", 3]

    first = run("perceptual-laga", "demo", "--no-viewer", "--", *quick, cwd=tmp_path)
    again = run("perceptual-laga", "demo", "--no-viewer", cwd=tmp_path)

    (folder,) = tmp_path.glob("outputs/demo/perceptual-laga/*")
    best = Scene.load(folder).query("rubber duck").candidates[0]
    assert f"$ perceptual-laga query {folder.relative_to(tmp_path)} 'rubber duck'" in again.stdout
    assert [str(best.id), best.name.split()[0]] in [line.split()[:2] for line in again.stdout.splitlines()]
    assert first.stdout.endswith(again.stdout)
