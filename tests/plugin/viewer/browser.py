"""A real command behind a real page."""

import contextlib
import io
import re
import shutil
import socket
import subprocess
import time
from collections import namedtuple
from urllib.parse import urlsplit

import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from perceptual_laga.splat.ply import read_ply
from tests.commands import command_line

HOST = "127.0.0.1"
PATIENCE = 120
WINDOW = {"width": 900, "height": 640}

Bounds = namedtuple("Bounds", "left top width height")


def until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting until {what}."
        time.sleep(0.2)
    return result


@contextlib.contextmanager
def serving(log, name, *arguments):
    """Runs a command whose last argument asks for a port, and gives the address that it prints."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    command = command_line(name, *arguments, port)
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file) as process,
    ):

        def announced():
            assert process.poll() is None, log.read_text()
            return re.search(rf"http://{HOST}:\d+", log.read_text())

        try:
            yield until(announced, "the viewer starts")[0]
        finally:
            process.kill()
    assert "Traceback" not in log.read_text(), log.read_text()


@contextlib.contextmanager
def chromium():
    """The page asks for a logo and analytics from outside, so nothing but loopback is let through."""
    flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
    flags.append(f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        context = browser.new_context(viewport=WINDOW)
        context.set_default_timeout(1000 * PATIENCE)
        expect.set_options(timeout=1000 * PATIENCE)
        context.route(lambda url: urlsplit(url).hostname != HOST, lambda route: route.abort())
        yield context
        browser.close()


class Tab:
    def __init__(self, context, address):
        self.page = context.new_page()
        self.page.goto(address)
        self.status = self.page.locator("small[role=status]")
        self.box = self.page.locator("div:has(> div > p > label:text-is('Find')) input")
        self.rows = self.page.get_by_role("button", name=re.compile(" · "))

    def says(self, text):
        expect(self.status).to_contain_text(text)

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def show(self, style):
        self.page.locator("div:has(> div > p > label:text-is('Show')) input:visible").click()
        self.page.get_by_role("option", name=style).click()

    def slide(self, key):
        """Presses a key on the strictness slider, such as Home or End."""
        self.page.get_by_role("slider").first.press(key)

    def download(self, name):
        with self.page.expect_download() as download:
            self.press(name)
        return read_ply(download.value.path()).gaussians

    def picture(self):
        """The window up to the controls, with the title bar and the axes in the corner blanked."""
        pixels = np.array(Image.open(io.BytesIO(self.page.screenshot())).convert("RGB")).astype(int)[:-70, :570]
        pixels[:60] = 0
        return pixels

    def outline(self, dimmed=True):
        """The bounds of the pixels near the highlight's colour, which JPEG washes out, if most others are `dimmed`."""
        picture = self.picture()
        rows, columns = np.nonzero((np.abs(picture - (255, 212, 51)) < (60, 45, 75)).all(axis=2))
        if len(rows) > 100 and (not dimmed or np.percentile(picture, 70) < 70):
            return Bounds(*map(int, (columns.min(), rows.min(), np.ptp(columns), np.ptp(rows))))
