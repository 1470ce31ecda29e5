import os
import shutil

import pytest
from builders import make_command, make_prompt, make_reply, write_session
from playwright.sync_api import expect, sync_playwright

from archaeology.site import links

KAFKA_QUERY = "kafka consumers keep rebalancing"
HOSTILE_MARKUP = (
    "widget <script>document.title='ran'</script> <img src='/pixel' onerror=\"document.title='ran'\"> "
    "![x](/pixel) [y](javascript:document.title='ran') </code></pre></title><iframe src='/pixel'></iframe>"
)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("Debian's chromium is not on PATH. `.ci/run` installs it.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium or "chromium")


@pytest.fixture
def open_site(browser, serve):
    """A function that opens an archive's site. A console error or an external request fails the test."""
    pages, errors = [], []

    def open_page(archive):
        base_url = str(serve(archive).base_url)
        page = browser.new_page(base_url=base_url)
        page.on("pageerror", errors.append)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: request.url.startswith(base_url) or errors.append(request.url))
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert errors == []


def test_search_filter_label_read_and_draft(open_site, demo):
    page = open_site(demo)
    page.goto("/")
    page.get_by_role("searchbox").fill(KAFKA_QUERY)
    page.get_by_text("Filters").click()
    page.get_by_label("Project").select_option("orderflow")
    page.get_by_role("button", name="Dig").click()
    best_hit, hit = demo.search(KAFKA_QUERY, project="orderflow")[0], page.locator(".hit").first
    expect(hit.locator("h2")).to_have_text(best_hit.title)

    hit.locator(".why summary").click()
    expect(hit.get_by_role("cell", name="recency")).to_be_visible()
    hit.get_by_role("button", name="This is the one").click()
    expect(hit.get_by_text("Labelled as the one")).to_be_visible()
    assert demo.list_labels()[0]["relevant"] == [best_hit.session_id]

    page.get_by_role("link", name="a postmortem").click()
    expect(page.get_by_role("heading", name="Root cause", exact=True)).to_be_visible()
    page.locator(".citation").first.click()
    expect(page.locator(".cited")).to_be_in_viewport()


def test_tool_output_is_collapsed_until_expanded_or_cited(open_site, archive, logs):
    reply = make_reply("**Done.**\n```python\nimport os\n```")
    write_session(
        logs,
        "a",
        *[make_prompt(f"step {n}") for n in range(30)],
        make_command("make", "built quietly"),
        reply,
    )
    archive.scan(logs)
    page = open_site(archive)
    page.goto("/-/session/claude-code:a")
    expect(page.locator(".text strong")).to_have_text("Done.")
    expect(page.locator(".code .kn")).to_have_text("import")
    expect(page.get_by_text("built quietly")).to_be_hidden()
    page.locator(".step summary").click()
    expect(page.get_by_text("built quietly")).to_be_visible()
    page.goto(links.build_transcript_url(archive.search("built quietly")[0].uri))
    expect(page.get_by_text("built quietly")).to_be_in_viewport()


def test_map_links_to_clusters_and_pages_fit_a_mobile_viewport(open_site, demo):
    largest_cluster = demo.clusters.list().clusters[0]
    page = open_site(demo)
    page.goto("/-/clusters")
    page.locator(".map text").first.click()
    expect(page.locator("h1")).to_have_text(largest_cluster.label)
    page.get_by_role("link", name="Oldest").click()
    expect(page.locator(".tabs [aria-current]")).to_have_text("Oldest")
    page.set_viewport_size({"width": 375, "height": 700})
    custom_page_urls = (
        page.url,
        "/-/clusters",
        f"/-/dig?q={KAFKA_QUERY}",
        f"/-/draft/postmortem?q={KAFKA_QUERY}",
    )
    for url in (
        *custom_page_urls,
        links.build_transcript_url(demo.search(KAFKA_QUERY)[0].uri),
        "/archaeology/artifacts",
    ):
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, url


def test_sql_editor_runs_under_the_content_security_policy(open_site, archive):
    page = open_site(archive)
    page.goto("/archaeology")
    page.locator(".CodeMirror").click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text("select 6 * 7 as answer")
    page.get_by_role("button", name="Run SQL").click()
    expect(page.locator("td.col-answer")).to_have_text("42")


def test_session_markup_is_escaped(open_site, archive, logs):
    write_session(
        logs,
        "a",
        make_prompt(HOSTILE_MARKUP),
        make_command(HOSTILE_MARKUP, HOSTILE_MARKUP, failed=True),
        make_reply(HOSTILE_MARKUP),
        project="<img>",
    )
    archive.scan(logs)
    page = open_site(archive)
    for url in (
        links.build_url("/-/dig", q=HOSTILE_MARKUP),
        "/-/session/claude-code:a",
        "/archaeology/sessions",
    ):
        page.goto(url)
        assert "<script>" in page.locator("main").inner_text()
        assert page.locator("main :is(script, img, iframe, a[href^=javascript])").count() == 0
        assert page.title() != "ran"
