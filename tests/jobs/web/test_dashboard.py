import pytest
from playwright.sync_api import expect

from support.browser import browser_page
from support.project import now

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)


@pytest.fixture
def page(served):
    with browser_page() as (page, complaints):
        token = served.daemon.http.headers["Authorization"].removeprefix("Bearer ")
        page.add_init_script(f"sessionStorage.setItem('token', {token!r})")
        page.on(
            "request", lambda r: r.url.startswith((served.daemon.url, "blob:")) or complaints.append(r.url)
        )
        page.goto(served.daemon.url)
        yield page
        assert complaints == []


def push(served, arm, number, value):
    event = {"time": f"2024-01-0{number}", "arm": arm, "id": number, "click": value}
    served.daemon.http.post("/api/streams/clicks/events", json=event).raise_for_status()


def test_charts_draw_and_can_be_reached_by_keyboard(page):
    expect(page.get_by_text("plain has no rows yet")).to_be_visible()
    page.locator("a.card").first.focus()
    page.keyboard.press("Enter")
    page.get_by_label("Key").select_option("a")
    expect(page.locator("figure", has_text="Posterior of echo").locator("svg path").first).to_be_attached()
    expect(page.locator("figure", has_text="Coverage so far")).to_be_visible()
    assert page.url.endswith("?model=m&key=a")
    page.get_by_role("button", name="step", exact=True).click()
    expect(page.locator("th[aria-sort=ascending]")).to_have_text("step")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert download.value.path().read_text().startswith("time,key,step,intercept")


def test_a_pushed_event_appears_and_known_at_shows_the_earlier_belief(served, page):
    for number in (1, 2):
        push(served, "<script>", number, 1)
    push(served, "<img src=x onerror=alert(1)>", 1, 0)
    page.goto(f"{served.daemon.url}/?model=ctr")
    page.get_by_role("link", name="<script>").click()
    expect(page.locator("figure").first).to_contain_text("Now 0.75")
    then = now()
    push(served, "<script>", 1, 0)
    expect(page.locator("figure").first).to_contain_text("Now 0.5")
    page.get_by_label("as known at").fill(then)
    page.keyboard.press("Enter")
    expect(page.locator("figure").first).to_contain_text("as known then, 0.75")
    expect(page.get_by_role("heading", name="Restatements")).to_be_visible()
    assert page.locator("main script, main img").count() == 0


def test_it_fits_a_phone(served, page):
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(f"{served.daemon.url}/?model=m&key=a")
    expect(page.locator("figure svg").nth(3)).to_be_attached()
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_it_asks_for_the_token(served):
    with browser_page() as (page, _):
        page.goto(served.daemon.url)
        page.get_by_label("BETATRAIL_TOKEN").fill(served.daemon.http.headers["Authorization"][7:])
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Feeds")).to_be_visible()
