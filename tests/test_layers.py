import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "perceptual_laga"
ORDER = "errors slices progress ranks storage splat compute perceptual language scene evaluation demo plugin cli"
LAYERS = ORDER.split()


def imports():
    """(layer, dotted name) for every import, also those inside functions."""
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom) and layer in LAYERS:
                prefix = [node.module] if isinstance(node, ast.ImportFrom) else []
                yield from ((layer, ".".join([*prefix, alias.name]).split(".")) for alias in node.names)


def test_imports_point_one_way():
    ours = {(layer, name[1]) for layer, name in imports() if name[0] == "perceptual_laga" and name[1] in LAYERS}
    assert ("language", "compute") in ours
    assert [(layer, other) for layer, other in ours if LAYERS.index(other) > LAYERS.index(layer)] == []


def test_only_the_plugin_knows_nerfstudio_and_viser():
    assert {layer for layer, name in imports() if name[0] in ("nerfstudio", "viser")} == {"plugin"}
