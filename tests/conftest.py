import pytest
from hypothesis import settings

from tests.commands import train

SHORT = ("--max-num-iterations", 120, "--pipeline.model.max-gaussians", 8000)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PERCEPTUAL_LAGA_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_capture(tmp_path_factory):
    """The demo's scene in eight labelled photos, the first held out. Copy it before changing it."""
    from perceptual_laga.demo import write_capture

    folder = tmp_path_factory.mktemp("captures") / "tiny"
    write_capture(folder, photos=8, width=96, height=72)
    return folder


@pytest.fixture(scope="session")
def splat_run(tiny_capture, tmp_path_factory):
    """The folder of a finished perceptual-splatfacto run on `tiny_capture`."""
    return train("perceptual-splatfacto", tmp_path_factory.mktemp("outputs"), "--data", tiny_capture, *SHORT)


@pytest.fixture(scope="session")
def laga_run(tiny_capture, splat_run, tmp_path_factory):
    """The folder of a finished perceptual-laga run, which added language to `splat_run`."""
    options = ("--pipeline.splat", splat_run, "--pipeline.language.key-photos", 2)
    return train("perceptual-laga", tmp_path_factory.mktemp("outputs"), "--data", tiny_capture, *options)
