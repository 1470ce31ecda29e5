"""A report as markdown, HTML and JSON, from the library and from the command."""

import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from builders import make_command, make_edit, make_prompt, make_reply, write_session
from markdown_it import MarkdownIt

from archaeology.reports.formatting import format_cost
from archaeology.reports.plots import plot_bars, plot_columns

PERIOD = {"after": "2026-09-14", "before": "2026-09-25"}
CITATION = re.compile(r"archaeology://[^\s<>\"]+")
MARKUP = "<img src=x> ![a](//b) | `$x^2$` 日本語"


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def render_markdown(markdown):
    return ParsedPage(MarkdownIt().enable("table").render(markdown))


@pytest.fixture
def run_report(cli, demo):
    def run_command(*arguments, **options):
        period = ("--after", PERIOD["after"], "--before", PERIOD["before"])
        return cli("report", "--store", demo.path, *period, *arguments, **options)

    return run_command


def test_both_documents_have_every_section_and_the_same_valid_citations(demo):
    report = demo.report(**PERIOD)
    expected_texts = (
        *("Implement credit notes.", "Issue credit notes in their own series", "Pull request #187"),
        *("src/wishlist/Panel.tsx", "No module named 'ledgerly.proto'", "make proto"),
        *("no borres las plantillas", "list-price estimate", "fleetwatch-local-14b (11)"),
    )
    for page in (render_markdown(report.markdown), ParsedPage(report.html)):
        assert [text for text in expected_texts if text not in page.text] == []
    citations = set(CITATION.findall(report.markdown))
    assert citations == set(CITATION.findall(report.html))
    assert len(citations) > 40
    assert citations <= set(demo.messages.uri)


def test_the_html_has_plots_and_loads_nothing(demo):
    html = demo.report().html
    page = ParsedPage(html)
    assert page.tags.count("svg") == 4
    assert {"script", "img", "iframe", "object", "base"}.isdisjoint(page.tags)
    assert not re.search(r"@import|url\(", html)
    anchors = {f"#{value}" for name, value in page.attributes if name == "id"}
    links = {value for name, value in page.attributes if name in ("href", "src")}
    assert {link for link in links - anchors if "/pull/" not in link} == {"data:,"}


def test_session_text_stays_text(archive, logs, cli):
    failure = make_command(f"deploy {MARKUP}", f"Exit code 1\nValueError: {MARKUP}", True)
    write_session(
        logs,
        "main",
        make_prompt(f"# Request {MARKUP}\x1b[31m\u202e\n</article><script>"),
        *(failure, failure, make_edit(f"__init__ {MARKUP}.py", "old", "new")),
        make_command("git commit -F message", f"[main abc1234] Subject {MARKUP}\n 1 file changed"),
        *(make_reply("Done."), make_prompt(f"No, that's wrong. I told you {MARKUP}")),
        make_reply("You're right, sorry."),
        project="<img src=x> $課金$",
    )
    archive.scan(logs)
    report = archive.report()
    for page in (render_markdown(report.markdown), ParsedPage(report.html), ParsedPage(report._repr_html_())):
        assert {"img", "script"}.isdisjoint(page.tags)
        assert (page.tags.count("h1"), "//b" in dict(page.attributes).values()) == (1, False)
        for prefix in ("# Request", "Subject", "I told you", "ValueError:", "deploy"):
            assert f"{prefix} <img src=x> ![a](//b) | " in page.text
        assert f"ValueError: {MARKUP}" in page.text
        assert "__init__ <img src=x>" in page.text
        assert "<img src=x> $課金$" in page.text
    assert not re.search("[\x1b\u202e]", cli("report", "--store", archive.path).stdout + report.html)


@pytest.mark.parametrize("plot", [plot_bars, plot_columns])
def test_plot_labels_are_text_in_a_valid_svg(plot):
    svg = plot("<Title> & $x$", [("$課金$<\x00", 2), ("b", 1), ("c", float("nan"))]).svg
    texts = [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]
    assert {"<Title> & $x$", "$課金$<", "2", "1"} <= set(texts)
    assert "0" not in texts
    assert ElementTree.fromstring(plot("Empty", []).svg) is not None


def test_bars_are_proportional_to_their_values():
    bars = ElementTree.fromstring(plot_bars("", [("a", 8), ("b", 2)]).svg).findall("{*}rect[@fill='#b9773f']")
    assert [bar.get("width") for bar in bars] == ["100.0%", "25.0%"]


def test_long_periods_are_plotted_by_longer_intervals(demo):
    titles = [demo.report(after=day).plots["commits"].title for day in ("2026-09-01", "0001-01-01")]
    assert titles == ["Commits by week", "Commits by month"]
    assert demo.report(**PERIOD).plots["commits"].title == "Commits by day"


@pytest.mark.parametrize(
    ("cost", "expected"), [(None, "no price"), (0.001, "<$0.01"), (0, "$0.00"), (1234.5, "$1,234.50")]
)
def test_only_a_free_call_is_formatted_as_zero(cost, expected):
    assert format_cost(cost) == expected


def test_lists_are_bounded_and_count_the_rows_left_out(demo):
    report = demo.report(**PERIOD, top=2)
    for document in (report.markdown, report.html):
        for rows in ("7 more requests", "9 more files", "1 more error", "2 more projects"):
            assert f"{rows} not shown." in document
        assert "go.mod" not in document
    fields = report.to_dict()
    assert (len(fields["files"]), fields["left_out"]["files"], len(report.files)) == (2, 9, 11)


def test_an_empty_period_or_archive_says_so(demo, archive):
    for report in (demo.report(after="2030-01-01"), demo.report(before="1900-01-01"), archive.report()):
        assert not report
        assert "No session was active in this period" in report.markdown
        assert "No session was active in this period" in report.html
        assert report.requests.empty
        assert "cost_usd" in report.costs


def test_the_command_prints_what_the_library_returns(run_report, demo):
    report = demo.report(**PERIOD, project="storefront")
    assert run_report("--project", "storefront").stdout == report.markdown
    assert run_report("--project", "storefront", "--html").stdout == report.html
    fields = json.loads(run_report("--project", "storefront", "--json").stdout)
    assert [row["sha"] for row in fields["commits"]] == list(report.commits.sha)
    assert (fields["after"], fields["totals"]["commits"], fields["path"]) == ("2026-09-14", 3, None)
    assert "Nearest: storefront" in run_report("--project", "storefrnt", exit_code=2).stderr
    assert "--out" in run_report("--html", "--json", exit_code=2).stderr


@pytest.mark.parametrize(
    ("name", "options", "expected_name", "expected_start"),
    [
        ("week.md", (), "week.md", "# Work report"),
        ("new/week.HTML", (), "new/week.HTML", "<!doctype html>"),
        (
            "weeks",
            ("--html",),
            "weeks/0001-work-report-all-projects-14-sep-2026-to-25-sep-2026.html",
            "<!doctype",
        ),
    ],
)
def test_out_writes_a_new_file(run_report, tmp_path, name, options, expected_name, expected_start):
    path = tmp_path / expected_name
    assert run_report("--out", tmp_path / name, *options).stdout == f"Wrote {path}\n"
    assert (content := path.read_text()).startswith(expected_start)
    assert "never overwrites" in run_report("--out", path, "--top", "1", exit_code=2).stderr
    assert path.read_text() == content
