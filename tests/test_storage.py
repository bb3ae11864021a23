import os
import shutil

import pytest
import torch

from perceptual_laga import Scene, storage
from perceptual_laga.errors import InputError
from tests.caps import full_disk

KIND = storage.Format("numbers", 1)
NUMBERS = {"values": torch.arange(10_000)}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PERCEPTUAL_LAGA_CACHE", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("name", ["a.pt", "a.ply", "a.spz"])
def test_a_full_disk_leaves_the_old_file_and_a_message_that_names_it(splat_run, tmp_path, name):
    (path := tmp_path / name).write_text("old")
    write = (lambda path: KIND.save(path, NUMBERS)) if name == "a.pt" else Scene.load(splat_run).all.export
    with full_disk(20_000), pytest.raises(InputError, match=f"{name} cannot be written: File too large"):
        write(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


@pytest.mark.parametrize("name", ["folder", "file/a.pt"])
def test_a_path_that_cannot_be_a_file_is_refused_by_name(tmp_path, name):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=f"{name} cannot be written"):
        KIND.save(tmp_path / name, NUMBERS)
    assert len(list(tmp_path.rglob("*"))) == 2


def test_the_next_writer_clears_an_abandoned_draft_but_not_one_that_is_growing(tmp_path):
    (folder := tmp_path / "exports").mkdir()
    drafts = []
    for _ in range(2):
        with storage.atomic(tmp_path / "a.ply") as draft:
            draft.touch()
            drafts.append(shutil.copy(draft, folder))
    (folder / ".mine.ply").touch()
    for old in (drafts[0], folder / ".mine.ply"):
        os.utime(old, (0, 0))
    KIND.save(folder / "b.pt", NUMBERS)
    assert set(map(str, folder.iterdir())) == {drafts[1], str(folder / ".mine.ply"), str(folder / "b.pt")}


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:9000] + b"flipped" + data[9007:]])
def test_a_cache_entry_is_made_once_and_again_if_it_is_damaged(cache, damage):
    storage.cached(KIND, "key", lambda: NUMBERS)
    torch.testing.assert_close(storage.cached(KIND, "key", dict), NUMBERS)
    (entry,) = cache.rglob("*.pt")
    entry.write_bytes(damage(entry.read_bytes()))
    assert storage.cached(KIND, "key", lambda: {"fresh": True}) == {"fresh": True} == KIND.load(entry)


def test_a_full_cache_costs_one_warning_and_no_result(cache, caplog):
    with full_disk(20_000):
        assert all(storage.cached(KIND, key, lambda: NUMBERS) is NUMBERS for key in "ab")
    assert caplog.text.count("PERCEPTUAL_LAGA_CACHE") == 1 and not list(cache.glob("*/*"))


def test_a_file_that_would_run_code_is_refused(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    KIND.save(tmp_path / "a.pt", {"values": Trap()})
    with pytest.raises(InputError, match=r"a\.pt"):
        KIND.load(tmp_path / "a.pt")
    assert not (tmp_path / "sprung").exists()
