"""The dashboard, as an operator sees it."""

import hashlib
import re
import signal

import pytest
import redis
from playwright.sync_api import Browser, Page, expect

from harness import HOST, wait_until
from stage import Stage, web

HOSTILE = "<img/src=x/onerror=alert(1)>\"'&amp;</script><b>"
PASSWORD = "correct horse"


def test_it_follows_a_failover_under_load(stage: Stage, page: Page) -> None:
    master, replica = (f"{HOST}:{stage.ports.nodes[index]}" for index in (0, 3))
    rows = page.locator("#shards tbody").first.locator("tr.node")
    expect(rows).to_have_text(
        [re.compile(f"Master{master}Serving"), re.compile(f"Replica{replica}In sync0 B")]
    )
    expect(page.locator(".slot-map path")).to_have_count(3)
    expect(page.locator("#timeline")).to_contain_text("no failovers")

    load = ["--keys=1000", "--connections=2", "--duration=60"]
    with stage.running("bench", f"--cluster={HOST}:{stage.ports.proxy}", *load):
        expect(page.locator("#throughput .figure b")).to_have_text(re.compile(r"^[1-9][\d,]{2,}$"))
        expect(page.locator("#latency .figure b")).to_have_text(re.compile(r"\d (µs|ms)$"))
        expect(page.locator("#memory .figure b")).to_have_text(re.compile(r"\d [KM]iB$"))
        expect(page.locator("#shards .heading")).to_contain_text("1,000 keys")
        stage.signal("node-1", signal.SIGKILL)

        story = page.locator("#timeline .story")
        expect(story).to_contain_text("shard-1 failed over")
    expect(story).to_contain_text(f"{master} → {replica}, epoch 2")
    expect(story.locator(".steps li")).to_contain_text(
        ["Master found down", "Replica promoted", "Old master restarted", "Old master in sync"]
    )
    expect(rows).to_have_text(
        [re.compile(f"Master{replica}Serving"), re.compile(f"Replica{master}In sync")]
    )
    expect(page.locator("#verdict h2")).to_have_text("Healthy")

    # A fresh page has the same past.
    page.reload()
    expect(story).to_contain_text("shard-1 failed over")
    expect(page.locator(".chart .failover")).to_have_count(3)
    assert (page.locator("#memory .line").last.get_attribute("d") or "").count(",") > 3


@pytest.mark.parametrize("stage", [["--down-after-milliseconds=2000"]], indirect=True)
def test_it_tells_what_is_wrong(stage: Stage, page: Page) -> None:
    verdict = page.locator("#verdict")
    with stage.frozen("node-4"):
        expect(verdict).to_contain_text(f"{HOST}:{stage.ports.nodes[3]} of shard-1 is down")
        with stage.frozen("node-1"):
            expect(verdict).to_contain_text("1 shard down")
            expect(verdict).to_contain_text("shard-1 has no master: ")
            expect(page.locator(".slot-map .lost")).to_have_count(1)
    expect(verdict).to_contain_text("Healthy")


def test_it_says_when_its_view_may_be_old(stage: Stage, page: Page) -> None:
    verdict, figures = page.locator("#verdict"), page.locator("#figures")
    with stage.frozen("sentinel-1"):
        expect(verdict).to_contain_text("Lost contact")
        expect(verdict).to_contain_text(f"{HOST}:{stage.ports.sentinels[1]}")
        expect(figures).to_have_class("stale")
    expect(verdict).to_contain_text("Healthy")
    expect(figures).not_to_have_class("stale")
    with stage.frozen("node-1"):
        # No majority finds it down for ten seconds.
        expect(verdict).to_contain_text("of shard-1 is not answering")
    with stage.frozen("sentinel-2", "sentinel-3"):
        expect(verdict).to_contain_text("This sentinel has no leader")


def test_a_hostile_name_stays_text_through_a_migration(stage: Stage, page: Page) -> None:
    port = stage.ports.proxy + 50
    with stage.spare_node(port):
        expect(page.locator("#shards")).to_contain_text(f"Spare{HOST}:{port}")
        stage.operate("add-node", f"{HOST}:{port}", f"--name={HOSTILE}")
        # The migration lasts for as long as its target takes no writes.
        target = redis.Redis(HOST, port)
        target.client_pause(600_000, all=False)
        stage.operate("migrate", "--slots=0-99", f"--to={HOSTILE}", "--no-wait")
        expect(page.locator(".migration")).to_contain_text(f"shard-1 → {HOSTILE} 100 slots")
        expect(page.locator(".slot-map .moving")).to_have_count(1)
        target.client_unpause()
        expect(page.locator("#timeline")).to_contain_text("Finished migration 1")
        expect(page.locator(".migration")).to_have_count(0)
        for panel in ("#shards", "#timeline", "#throughput", "#slots"):
            expect(page.locator(panel)).to_contain_text(HOSTILE)
        expect(page.locator("main img, main script")).to_have_count(0)
        assert_fits(page, 360)


def test_it_fits_any_width_and_has_two_themes(page: Page) -> None:
    for width in (320, 700, 1000, 1920):
        assert_fits(page, width)
    root = page.locator("html")
    light = root.evaluate("(it) => getComputedStyle(it).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(root).not_to_have_css("background-color", light)
    page.locator("#theme").click()
    page.reload()
    expect(root).to_have_css("background-color", light)


def test_its_policy_stops_markup_and_other_servers(browser: Browser, stage: Stage) -> None:
    with browser.new_page() as page:
        page.goto(stage.dashboard)
        attempt = (
            "(code) => { try { document.body.innerHTML = code } catch (it) { return it.name } }"
        )
        assert page.evaluate(attempt, HOSTILE) == "TypeError"
        attempt = "(url) => fetch(url, {mode: 'no-cors'}).then(() => 'sent', () => 'stopped')"
        assert page.evaluate(attempt, f"{web(stage.ports.proxy)}/livez") == "stopped"

        page.goto(stage.dashboard.replace(HOST, "rebound.example"))
        expect(page.locator("body")).to_contain_text("only under a name that it knows")


@pytest.mark.parametrize("stage", [[f"--requirepass={PASSWORD}"]], indirect=True)
def test_it_needs_credentials_when_the_cluster_does(browser: Browser, stage: Stage) -> None:
    client = redis.Redis(HOST, stage.ports.proxy, password=PASSWORD)
    client.acl_setuser("watcher", enabled=True, passwords="+lookout", commands=["+info"])

    def status(path: str, user: str | None = None, password: str = "") -> int:
        with browser.new_context(
            http_credentials={"username": user, "password": password} if user else None
        ) as context:
            return context.request.get(stage.dashboard + path).status

    wait_until("the sentinel knows the user", lambda: status("", "watcher", "lookout") == 200)
    for path in ("", "main.js", "overview.json", "metrics"):
        assert (status(path), status(path, "watcher", "wrong")) == (401, 401)

    with browser.new_context(
        http_credentials={"username": "watcher", "password": "lookout"}
    ) as context:
        page = context.new_page()
        page.goto(stage.dashboard)
        expect(page.locator("#verdict h2")).to_have_text("Healthy")
        overview = context.request.get(f"{stage.dashboard}overview.json").text()
        for secret in (PASSWORD, "lookout"):
            assert secret not in overview
            assert hashlib.sha256(secret.encode()).hexdigest() not in overview

        client.acl_deluser("watcher")
        expect(page.locator("#verdict")).to_contain_text("needs the name and password")


def assert_fits(page: Page, width: int) -> None:
    """Nothing sticks out of the page or of its card."""
    page.set_viewport_size({"width": width, "height": 800})
    overflowing = """() => [document.documentElement, ...document.querySelectorAll(".card")]
        .filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.id || it.tagName)"""
    assert page.evaluate(overflowing) == []
