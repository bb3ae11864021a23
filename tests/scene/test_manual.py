import re
from pathlib import Path

from tests.scene import toy


def test_the_examples_in_the_api_manual_run(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "api.md").read_text(encoding="utf-8")
    names = {"run": toy.save(tmp_path / "run")}
    monkeypatch.chdir(tmp_path)

    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, names)

    assert names["cup"].ids == (toy.CUP,)
    assert len(names["depths"]) > 0
    assert {"cup.ply", "without_cup.ply", "cup.png", "masks"} <= {path.name for path in tmp_path.iterdir()}
