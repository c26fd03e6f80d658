"""The author's notes, and the folder that the weeks' reports share."""

import base64
import json

import pytest

from ciquery import CiqueryError
from ciquery.report import archive
from ciquery.report.prose import Prose
from tests.builders import Page


def test_comments_are_hidden_and_an_open_fence_is_closed():
    notes = Prose(
        "Ship it. <!-- not\nyet -->`<!-- code -->`\n\n~~~\n<!-- kept -->\n~~~\n\n````sh\nmake <!-- too\n```\n"
    )
    assert notes.markdown() == "Ship it. `<!-- code -->`\n\n~~~\n<!-- kept -->\n~~~\n\n````sh\nmake <!-- too\n```\n````"
    assert "yet" not in notes.html() and "kept" in notes.html()


def test_a_local_picture_is_embedded_and_no_other_is_fetched(home):
    (home.path / "my plot.png").write_bytes(picture := b"\x89PNG picture")
    page = Page(Prose('![a "b"](my%20plot.png) ![c](https://x.example/c.png) ![d](ciquery.toml)', home.path).html())
    assert page.values("src") == [f"data:image/png;base64,{base64.b64encode(picture).decode()}"]
    assert (page.values("alt"), page.values("href")) == (['a "b"'], ["https://x.example/c.png"])
    with pytest.raises(CiqueryError, match="gone"):
        Prose("![x](gone.png)", home.path).html()


def test_weeks_link_to_their_neighbours_and_the_index_tells_no_data_from_no_findings(home):
    verdict = {"project": "p", "branch": "<main>", "verdict": "not ready"}
    for week, runs in {"2026-W09": 0, "2026-W10": 5, "2026-W12": 5}.items():
        (folder := home.path / week).mkdir()
        (folder / "report.html").write_text("<nav></nav>", encoding="utf-8")
        tables = {"coverage": [{"week": week, "runs": runs}], "verdicts": [verdict]}
        (folder / "report.json").write_text(
            json.dumps({"week": week, "simulated": False, "findings": [], "tables": tables})
        )
    links = [Page(page).values("href") for page in archive.linked_pages(home.path / "2026-W10").values()]
    first, second, third = (f"../2026-W{week}/report.html" for week in ("09", 10, 12))
    assert links == [["../index.html", second], [first, "../index.html", third], [second, "../index.html"]]
    *with_runs, without = archive.index(home.path).split("<li>")[1:]
    assert all("&lt;main&gt;" in item and "not ready" in item and "March 2026" in item for item in with_runs)
    assert "No data" in without


def test_a_picture_from_outside_the_workspace_or_that_is_none_is_refused(home):
    (home.path.parent / "outside.png").write_bytes(b"\x89PNG")
    (home.path / "secret.txt").write_text("secret")
    (home.path / "x.png").symlink_to(home.path / "secret.txt")
    for source, words in {"![a](../outside.png)": "outside the workspace", "![a](x.png)": "no PNG"}.items():
        with pytest.raises(CiqueryError, match=words):
            Prose(source, home.path).html()


def test_notes_come_out_as_their_writer_meant():
    page = Page(Prose("| a |\n|---|\n| one<br>two |\n\nSee https://x.example/plan").html())
    assert ("br", {}) in page.tags and page.values("href") == ["https://x.example/plan"]
    assert Prose("![The plan](plan.png) `![a](b)`").markdown() == "(The plan: see the HTML report.) `![a](b)`"


def test_a_page_of_the_users_own_is_not_replaced_by_the_index(home):
    home.load()
    (home.path / "site").mkdir()
    (home.path / "site/index.html").write_text("mine")
    home.cli("report", "--week", "2026-W17", "--out", "site/2026-W17")
    assert (home.path / "site/index.html").read_text() == "mine"
