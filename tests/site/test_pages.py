import html
import re

import pytest
from builders import make_command, make_edit, make_prompt, make_reply, write_session

from archaeology.site import links
from archaeology.site.markup import render_markdown
from archaeology.site.views import MESSAGES_PER_PAGE

KAFKA_QUERY = "kafka consumers keep rebalancing"
POOL_FIX_STEPS = (
    make_prompt("The checkout pool is exhausted under load."),
    make_command("pytest tests/test_pool.py", "TimeoutError: QueuePool limit reached\n1 failed", failed=True),
    make_edit("db/pool.py", "pool_size = 5", "pool_size = 20"),
    make_command("pytest tests/test_pool.py", "1 passed"),
    make_reply(
        "Fixed by raising the checkout pool:\n```python\nengine = create_engine(url, pool_size=20)\n```"
    ),
)


def extract_session_ids(page):
    return re.findall(r'data-session="([^"]+)"', page.text)


def test_empty_site_redirects_to_search_and_shows_instructions(serve, archive):
    site = serve(archive)
    assert "no clusters yet" in site.get("/-/clusters").text
    page = site.get("/", follow_redirects=True)
    assert page.url.path == "/-/dig"
    assert "no sessions yet" in page.text


def test_hit_order_matches_the_library_for_every_filter(serve, demo):
    site = serve(demo)
    for parameters, keywords in [
        ({}, {}),
        ({"top": 12, "project": "", "not": " "}, {"top": 12}),
        ({"project": "orderflow", "after": "2026-04-01"}, {"project": "orderflow", "after": "2026-04-01"}),
        ({"not": "refunds", "preset": "stable"}, {"exclude": "refunds", "preset": "stable"}),
        ({"all": "on", "corpus": "sessions"}, {"require_all": True, "corpus": "sessions"}),
        ({"kind": "fix", "source": "claude-code"}, {"kind": "fix", "source": "claude-code"}),
    ]:
        expected = [hit.session_id for hit in demo.search(KAFKA_QUERY, **keywords)]
        assert expected
        assert extract_session_ids(site.get("/-/dig", params={"q": KAFKA_QUERY, **parameters})) == expected


def test_hit_shows_highlights_extraction_and_signals(serve, demo):
    page = serve(demo).get("/-/dig", params={"q": KAFKA_QUERY}).text
    hit = demo.search(KAFKA_QUERY, explain=True)[0]
    assert re.search("<mark>kafka</mark>", page, re.IGNORECASE)
    assert render_markdown(hit.extraction) in page
    assert hit.extraction
    assert hit.explanation
    assert all(f'title="{name}"' in page for name in hit.explanation)


def test_duplicates_are_collapsed_and_keep_their_rank(serve, archive, logs):
    for day in (1, 2, 3):
        write_session(logs, f"pool-{day}", *POOL_FIX_STEPS, day=f"2026-03-0{day}")
    archive.scan(logs)
    page = serve(archive).get("/-/dig", params={"q": "checkout pool exhausted"})
    assert extract_session_ids(page) == [hit.session_id for hit in archive.search("checkout pool exhausted")]
    assert page.text.count("Duplicate of no. 1") == 2


@pytest.mark.parametrize("memo", ["site", None])
def test_search_and_opened_hit_are_logged_unless_the_memo_is_disabled(serve, demo, memo):
    site = serve(demo, memo=memo)
    page = site.get("/-/dig", params={"q": KAFKA_QUERY})
    site.get(html.unescape(re.search(r'<h2><a href="([^"]+)"', page.text)[1]))
    logged_searches = [(search.query, search.filters, search.opened) for search in demo.memo("site").searches]
    assert logged_searches == ([(KAFKA_QUERY, {}, extract_session_ids(page)[:1])] if memo else [])
    assert demo.memo().searches == []


def test_labelling_redirects_to_the_search_without_logging_it_again(serve, demo):
    site = serve(demo)
    page = site.get("/-/dig", params={"q": KAFKA_QUERY, "project": "orderflow"})
    action = html.unescape(re.search(r'method="post" action="([^"]+)"', page.text)[1])
    form = {
        "csrftoken": site.cookies["ds_csrftoken"],
        "q": KAFKA_QUERY,
        "session_id": extract_session_ids(page)[1],
    }
    response = site.post(action, data=form, follow_redirects=True)
    assert demo.list_labels()[0]["relevant"] == [extract_session_ids(page)[1]]
    assert (response.url.params["project"], response.text.count("Labelled as the one")) == ("orderflow", 1)
    assert len(demo.memo().searches) == 1


def test_drafts_match_the_library(serve, demo):
    site = serve(demo)
    assert (
        site.get("/-/draft/postmortem.md", params={"q": KAFKA_QUERY}).text
        == demo.postmortem(KAFKA_QUERY).markdown
    )
    empty_draft = site.get("/-/draft/adr", params={"q": "xylophone tuning"})
    assert demo.adr("xylophone tuning").reason in html.unescape(empty_draft.text)


def test_citation_opens_the_transcript_page_that_contains_it(serve, archive, logs):
    turns = [
        step
        for n in range(MESSAGES_PER_PAGE)
        for step in (make_prompt(f"question {n}."), make_reply(f"answer {n}."))
    ]
    write_session(logs, "long", *turns, make_command("cat big.log", "line\n" * 3000 + "the very end"))
    archive.scan(logs)
    site, uris = serve(archive), archive.messages["uri"].tolist()
    page = site.get("/-/dig", params={"q": uris[MESSAGES_PER_PAGE + 1]}, follow_redirects=True)
    assert f'id="{page.url.fragment}" class="message assistant cited"' in page.text
    assert f"answer {MESSAGES_PER_PAGE // 2}." in page.text
    assert "answer 1." not in page.text
    last_page = site.get("/-/session/claude-code:long", params={"page": 3}).text
    assert "the very end" not in last_page
    assert links.build_message_url(uris[-1]) in last_page
    assert site.get(links.build_message_url(uris[-1])).text.endswith("the very end")


def test_cluster_pages_sort_members_and_report_staleness(serve, demo, logs):
    site = serve(demo)
    clusters = demo.clusters.list().clusters
    assert clusters
    page = site.get("/-/clusters").text
    assert all(f'href="{links.build_cluster_url(cluster.id)}"' in page for cluster in clusters)
    assert "stale" not in page
    for sort in ("representative", "score_desc", "score_asc", "date_desc", "date_asc"):
        for cluster_id in (clusters[0].id, "noise"):
            page = site.get(links.build_cluster_url(cluster_id, sort=sort, top=4, offset=1)).text
            expected = [
                links.build_transcript_url(member.citations[0])
                for member in demo.clusters.show(cluster_id, 4, 1, sort).members
            ]
            assert expected
            assert re.findall(r'href="([^"]+)">Open<', page) == expected
    members = site.get("/archaeology/members.json", params={"_size": 0}).json()
    assert members["filtered_table_rows_count"] == len(demo.clusters.members)
    write_session(logs, "new", *POOL_FIX_STEPS)
    demo.scan(logs)
    assert all(
        "stale" in site.get(path).text for path in ("/-/clusters", links.build_cluster_url(clusters[0].id))
    )


def test_invalid_urls_return_a_descriptive_error(serve, demo, capfd):
    site = serve(demo)
    session_url = links.build_transcript_url(demo.search(KAFKA_QUERY)[0].session_id)
    for url, status, expected_text in [
        ("/-/dig?q=kafka&after=soon", 400, "not a date"),
        ("/-/dig?q=kafka&top=-1", 400, "must be an integer"),
        ("/-/dig?q=kafka&preset=loud", 400, "code-heavy"),
        ("/-/dig?q=%22%28*%00%ff+AND", 200, "Dig"),
        ("/-/session/gone", 404, "No session"),
        (f"{session_url}/gone", 404, "has no message"),
        (f"{session_url}?page=99", 400, "must be an integer"),
        (f"{session_url}?page=x", 400, "must be an integer"),
        ("/-/message/gone/1", 404, "No session"),
        ("/-/clusters/gone", 404, "no cluster"),
        ("/-/label", 405, "POST"),
        ("/archaeology?sql=select+nonsense", 400, "no such column"),
        ("/archaeology/gone.json", 404, "not found"),
    ]:
        page = site.get(url)
        assert (url, page.status_code, expected_text in page.text) == (url, status, True)
    assert "Traceback" not in "".join(capfd.readouterr())


def test_cluster_title_is_escaped_and_shown_with_the_resolution(serve, archive, logs):
    failure = make_command("make", "Exit code 2\nerror: cannot lock <b>wombat</b> cache", failed=True)
    for number in range(3):
        write_session(logs, f"lock-{number}", make_prompt(f"go {number}"), failure)
    archive.scan(logs)
    (cluster,) = archive.clusters.rebuild().clusters
    site = serve(archive)
    for path in ("/-/clusters", links.build_cluster_url(cluster.id)):
        page = site.get(path).text
        assert "<q>error: cannot lock &lt;b&gt;wombat&lt;/b&gt; cache</q>" in page
        assert "3 independent sessions" in page and "no resolution recorded" in page
