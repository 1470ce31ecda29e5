import asyncio
import csv
import io
from html.parser import HTMLParser

import pytest
from builders import make_prompt, make_reply, write_session
from datasette.app import Datasette
from hypothesis import example, given
from hypothesis import strategies as st

from archaeology.site.markup import render_markdown

MARKUP_FRAGMENTS = [
    *("<script>", "<img src=x>", "![a](", "[a](", "[a]: ", "<", ">", ")", '"', " onclick=x ", "&quot;", "\\"),
    *("//example.invalid/a", "javascript:x", "archaeology://a:b/c", "```", "html", "`", "\n", "|-|\n", "*"),
]


def extract_attributes(page):
    attributes = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, pairs: attributes.extend(
        (tag, *pair) for pair in pairs or [("class", "")]
    )
    parser.feed(page)
    return attributes


@given(st.lists(st.sampled_from(MARKUP_FRAGMENTS), max_size=14).map("".join))
@example("[a](archaeology://a:b/c) ![a](//example.invalid/a) <script>")
def test_markdown_renders_no_script_image_or_external_link(text):
    for tag, name, value in extract_attributes(render_markdown(text)):
        assert tag not in ("script", "img")
        assert name in ("class", "title") or (name == "href" and value.startswith("/-/session"))


def test_markdown_renders_an_external_link_as_its_source_text():
    assert (
        render_markdown("[docs](https://example.invalid/a)") == "<p>[docs](https://example.invalid/a)</p>\n"
    )


def test_only_loopback_host_headers_are_accepted(serve, archive):
    site = serve(archive)
    for path in ("/-/dig", "/archaeology/sessions.json", "/-/assets/site.css"):
        for host in ("example.invalid", "localhost.example.invalid", "127.0.0.1.example.invalid:8001", ""):
            assert site.get(path, headers={"host": host}).status_code == 403
        assert site.get(path, headers={"host": "localhost:9000"}).status_code == 200


def test_labelling_requires_the_csrf_token_and_the_same_origin(serve, demo):
    site = serve(demo)
    form = {"q": "kafka", "session_id": demo.search("kafka")[0].session_id}
    assert site.post("/-/label", data=form).status_code == 403
    site.get("/-/dig?q=kafka")
    assert site.post("/-/label", data=form | {"csrftoken": "guess"}).status_code == 403
    form["csrftoken"] = site.cookies["ds_csrftoken"]
    assert site.post("/-/label", data=form, headers={"origin": "http://127.0.0.1:1"}).status_code == 403
    assert demo.list_labels() == []
    assert site.post("/-/label", data=form).status_code == 302


def test_cross_site_requests_may_navigate_but_not_embed_or_write_the_memo(serve, demo):
    site = serve(demo)
    for destination, status in [("document", 200), ("image", 403), ("iframe", 403)]:
        headers = {"sec-fetch-site": "cross-site", "sec-fetch-dest": destination}
        assert site.get("/-/dig?q=kafka", headers=headers).status_code == status
    assert demo.memo().searches == []


def test_csv_exports_escape_formulas(serve, archive, logs):
    write_session(logs, "sum", make_prompt('=SUM(1,"2")'), make_reply("Three."))
    archive.scan(logs)
    site = serve(archive)

    def export_csv(path, **parameters):
        return list(csv.reader(io.StringIO(site.get(path, params=parameters).text, newline="")))

    for parameters in ({}, {"_stream": "on", "_dl": "on"}):
        assert '\'=SUM(1,"2")' in export_csv("/archaeology/sessions.csv", **parameters)[1]
    sql = "select '+a' [@h], -1.5, '-1+2', ' =x', char(9) || 'x', 'a' || char(10) || 'b', hex(zeroblob(7e4))"
    header, row = export_csv("/archaeology.csv", sql=sql)
    assert (header[0], row) == ("'@h", ["'+a", "-1.5", "'-1+2", "' =x", "'\tx", "a\nb", "00" * 70_000])


@pytest.mark.parametrize("path", ["/archaeology.db", "/archaeology?sql=delete+from+sessions"])
def test_database_cannot_be_downloaded_or_modified(serve, archive, path):
    assert serve(archive).get(path).status_code in (400, 403)


def test_plugin_does_not_affect_a_plain_datasette_in_the_same_process(serve, archive):
    serve(archive)

    async def fetch_pages():
        client = Datasette().client
        return await client.get("/", headers={"host": "example.invalid"}), await client.get("/-/dig")

    home, search = asyncio.run(fetch_pages())
    assert (home.status_code, search.status_code) == (200, 404)
    assert "/-/assets" not in home.text + search.text
    assert "content-security-policy" not in home.headers
