"""Gives each test a cluster of its own, and a page that must behave."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import Browser, Page, expect

from harness import PATIENCE_SECONDS
from stage import Stage, chromium, staged

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--skerry", type=Path, required=True, help="the binary under test")


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    with chromium() as browser:
        yield browser


@pytest.fixture
def stage(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Stage]:
    """An indirect parameter gives flags for `skerry up`."""
    flags = getattr(request, "param", [])
    with staged(request.config.getoption("skerry"), tmp_path, *flags) as stage:
        yield stage
    # pytest shows this only for a test that failed.
    for log in sorted(tmp_path.glob("*.log")):
        print(f"--- {log.name} ---\n{log.read_text()}")


@pytest.fixture
def page(browser: Browser, stage: Stage) -> Iterator[Page]:
    """The open dashboard. It may not fail, breach its policy, or ask anything of another server."""
    faults: list[str] = []
    servers: set[str] = set()
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("request", lambda request: servers.add(urlsplit(request.url).netloc))
        page.expose_function("reportBreach", lambda directive: faults.append(directive))
        page.add_init_script(
            "addEventListener('securitypolicyviolation', (e) => reportBreach(e.violatedDirective))"
        )
        page.goto(stage.dashboard)
        expect(page.locator("#verdict h2")).to_have_text("Healthy")
        yield page
    assert faults == []
    assert servers == {urlsplit(stage.dashboard).netloc}
