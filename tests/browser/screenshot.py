"""Takes docs/dashboard.png: a cluster under load, a little after one of its masters was killed.

PYTHONPATH=tests/compat python3 tests/browser/screenshot.py target/release/skerry docs/dashboard.png
"""

import signal
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import expect

from harness import HOST
from stage import chromium, staged


def main(skerry: Path, picture: Path) -> None:
    with (
        TemporaryDirectory() as folder,
        staged(skerry, Path(folder)) as stage,
        chromium() as browser,
    ):
        # Opened first, since starting a page takes processor time from the load.
        page = browser.new_page(viewport={"width": 1360, "height": 900}, device_scale_factor=1.5)
        page.goto(stage.dashboard)
        page.get_by_text("1 min").click()
        load = ["bench", f"--cluster={HOST}:{stage.ports.proxy}", "--duration=120"]
        load += ["--keys=50000", "--connections=8", "--pipeline=16"]
        with stage.running(*load):
            time.sleep(48)
            stage.signal("node-2", signal.SIGKILL)
            time.sleep(20)
            expect(page.locator("#timeline")).to_contain_text("Old master in sync")
            page.screenshot(path=picture, full_page=True)
    # With a palette it is a third of the size.
    Image.open(picture).quantize(method=Image.Quantize.MAXCOVERAGE).save(picture, optimize=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
