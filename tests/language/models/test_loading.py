import json
import os
import shutil
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest
import torch
from safetensors.torch import save_file

from perceptual_laga.errors import InputError
from perceptual_laga.language.models import load_encoder, load_segmenter
from perceptual_laga.language.models.files import ModelFiles
from perceptual_laga.language.models.pretrained import precision

SAM2, SIGLIP = "facebook/sam2.1-hiera-tiny", "google/siglip2-base-patch16-224"


@pytest.fixture
def folder(tmp_path):
    """SAM 2's configuration, and weights that pass for its own until the network is built."""
    shutil.copy(ModelFiles(SAM2).find("config.json"), tmp_path)
    save_file({"no_memory_embedding": torch.zeros(1, 1, 256)}, tmp_path / "model.safetensors")
    return tmp_path


@pytest.fixture
def use_hub(monkeypatch):
    """Points the hub's client at a local port."""

    def use(port):
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(huggingface_hub, "model_info", huggingface_hub.HfApi(f"http://127.0.0.1:{port}").model_info)

    return use


@pytest.fixture
def empty_hub(use_hub):
    class NotFound(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), NotFound) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        use_hub(server.server_port)
        yield
        server.shutdown()


def test_an_unknown_name_is_refused(empty_hub):
    for name in ("facebook/sam-tyop", "not a name"):
        with pytest.raises(InputError, match=f"{name} is neither a path nor"):
            load_segmenter(name, "cpu")


def test_no_network_and_an_empty_cache_is_refused(use_hub, monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        use_hub(deaf.getsockname()[1])
        with pytest.raises(InputError, match=f"{SIGLIP} is not in the hub cache"):
            load_encoder(SIGLIP, "cpu")


@pytest.mark.parametrize(("load", "name"), [(load_segmenter, SAM2), (load_encoder, SIGLIP)])
def test_a_cached_model_loads_without_a_request(load, name, monkeypatch):
    identity = load(name, "cpu").identity
    for request in ("model_info", "hf_hub_download"):
        monkeypatch.setattr(huggingface_hub, request, lambda *_, **__: pytest.fail("the hub was asked"))
    assert load(name, "cpu").identity == identity


def test_a_missing_path_or_file_is_named(folder):
    with pytest.raises(InputError, match=r"sam_vit_h\.pth does not exist"):
        load_segmenter("weights/sam_vit_h.pth", "cpu")
    (folder / "model.safetensors").unlink()
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        load_segmenter(str(folder), "cpu")


@pytest.mark.parametrize("kept", [0, 0.02, 0.9])
@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "sam.pth"])
def test_a_truncated_file_is_refused(folder, file, kept):
    torch.save({"image_encoder.pos_embed": torch.zeros(768)}, folder / "sam.pth")
    name = str(folder / file if file == "sam.pth" else folder)
    load_segmenter(name, "cpu")
    os.truncate(folder / file, int(kept * (folder / file).stat().st_size))
    with pytest.raises(InputError, match=f"{file} is damaged"):
        load_segmenter(name, "cpu")


def test_a_checkpoint_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"image_encoder.pos_embed": MakesAFolder()}, tmp_path / "sam.pth")
    with pytest.raises(InputError, match=r"sam\.pth"):
        load_segmenter(str(tmp_path / "sam.pth"), "cpu")
    assert not (tmp_path / "ran").exists()


def test_a_model_of_another_kind_is_refused(folder):
    with pytest.raises(InputError, match="neither SigLIP 2"):
        load_encoder(str(folder), "cpu")
    with pytest.raises(InputError, match="neither SAM nor SAM 2"):
        load_segmenter(SIGLIP, "cpu")
    save_file({"other": torch.zeros(1)}, folder / "model.safetensors")
    with pytest.raises(InputError, match="does not hold the weights of SAM 2"):
        load_segmenter(str(folder), "cpu")


def test_the_network_is_not_built_until_it_is_used(folder):
    segmenter = load_segmenter(str(folder), "cpu")
    with pytest.raises(InputError, match="does not fit its configuration"):
        segmenter.look(torch.zeros(3, 8, 8, dtype=torch.uint8))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_configuration_saved_by_an_editor_is_the_same_configuration(folder, encoding):
    identity, path = load_segmenter(str(folder), "cpu").identity, folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()), indent=4), encoding, newline="\r\n")
    assert load_segmenter(str(folder), "cpu").identity == identity


@pytest.mark.parametrize(
    ("load", "model_type", "family", "module", "package"),
    [
        (load_segmenter, "sam", "sam", "segment_anything", "segment-anything"),
        (load_encoder, "clip", "clip", "open_clip", "open_clip_torch"),
    ],
)
def test_a_package_that_cannot_be_imported_is_named(tmp_path, monkeypatch, load, model_type, family, module, package):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    monkeypatch.delitem(sys.modules, f"perceptual_laga.language.models.{family}", raising=False)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"pip install {package}"):
        load(str(tmp_path), "cpu")


def test_the_identity_follows_the_weights_and_the_precision(folder, load_in):
    first = load_in(torch.float32, load_segmenter, folder).identity
    assert load_in(torch.float32, load_segmenter, folder / "model.safetensors").identity == first
    assert load_in(torch.bfloat16, load_segmenter, folder).identity != first
    save_file({"no_memory_embedding": torch.ones(1, 1, 256)}, folder / "model.safetensors")
    assert load_in(torch.float32, load_segmenter, folder).identity != first


@pytest.mark.parametrize(("native", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_a_cpu_uses_bfloat16_only_if_it_has_the_instructions(monkeypatch, native, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_f": True, "avx512_bf16": native})
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert precision(torch.device("cpu")) == dtype
