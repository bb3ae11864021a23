import re

import numpy as np
import pytest
from playwright.sync_api import expect

from perceptual_laga import Scene
from tests.plugin.viewer.browser import HOST, Tab, chromium, serving, until
from tests.scene import toy

MARKUP = "import {1+1} <img src=x onerror=alert(1)> ![a](x.png) **b** 猫é"


@pytest.fixture
def browser():
    with chromium() as context:
        yield context


def test_a_user_finds_clicks_edits_and_downloads_in_a_run_without_its_photos(browser, tmp_path):
    with serving(tmp_path / "log", "perceptual-laga", "view", toy.save(tmp_path / "run"), "--port") as address:
        tab = Tab(browser, address)
        expect(tab.box).to_be_in_viewport()

        tab.box.fill(MARKUP)
        tab.says(f"“{MARKUP}”")
        tab.box.fill("fire engine")
        tab.says("No match")
        expect(tab.rows).to_have_count(5)
        tab.slide("Home")
        tab.says(re.compile(r"\d match(es)? for “fire engine”"))

        tab.box.fill("a cup of coffee")
        tab.says("1 match for “a cup of coffee”")
        expect(tab.rows).to_contain_text(["coffee cup · whole"])
        expect(tab.page.get_by_alt_text("thumbnail")).to_have_count(1)
        far = until(tab.outline, "the cup is outlined")
        tab.rows.click()
        near = until(lambda: (box := tab.outline()) and box.width > 2.3 * far.width and box, "the camera has flown")

        tab.press("Click")
        tab.says("Now click")
        tab.page.mouse.click(near.left + 0.25 * near.width, near.top + 0.25 * near.height)
        tab.says("Selected coffee cup, a whole.")
        for reached in ("table, a part", "grain, a subpart"):
            tab.press("Down")
            tab.says(reached)

        tab.press("Hide")
        tab.says("Hid the selection")
        x, y = near.left + near.width // 4, near.top + near.height // 4
        until(lambda: not tab.outline() and np.ptp(tab.picture()[y, x]) < 20, "the grey wall shows through")
        assert len(tab.download("Scene")) == len(toy.gaussians()) - toy.CARD // 4

        tab.press("Undo")
        tab.says("grain, a subpart")
        tab.press("Up")
        tab.says("table, a part")
        assert len(tab.download("Selection")) == toy.CARD // 2

        until(tab.outline, "the part is outlined")
        tab.show("Colour by object")
        until(lambda: np.median(np.ptp(tab.picture(), axis=2)) > 50, "the wall has a colour")
        tab.press("Isolate")
        tab.says("Isolated the selection")
        until(lambda: np.median(np.ptp(tab.picture(), axis=2)) < 30, "the wall is gone")
        assert len(tab.download("Scene")) == toy.CARD // 2
        Tab(browser, address).says("Isolated the selection")


def test_ns_viewer_lights_up_an_object_of_a_finished_run(browser, laga_run, tmp_path):
    name = max(Scene.load(laga_run).objects, key=lambda found: found.num_gaussians).name
    options = ["--load-config", laga_run / "config.yml", "--viewer.websocket-host", HOST, "--viewer.websocket-port"]
    with serving(tmp_path / "log", "ns-viewer", *options) as address:
        tab = Tab(browser, address)
        tab.box.fill(name)
        tab.says(f"for “{name}”")
        tab.rows.first.click()
        until(lambda: tab.outline(dimmed=False), "the object is outlined")


def test_under_ns_train_a_query_waits_for_training_and_is_then_answered(browser, tiny_capture, tmp_path):
    options = ["--data", tiny_capture, "--output-dir", tmp_path, "--max-num-iterations", 30, "--start-paused", True]
    options += ["--pipeline.language.key-photos", 3]
    with serving(tmp_path / "log", "ns-train", "perceptual-laga", *options, "--viewer.websocket-port") as address:
        tab = Tab(browser, address)
        tab.box.fill("table")
        tab.says("Still training: Reconstructing, 0% done.")
        tab.press("Resume Training")
        tab.says("for “table”")
        expect(tab.rows.first).to_be_visible()
