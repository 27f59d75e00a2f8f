"""The bench's checks and its page. Nothing here depends on how long anything takes."""

from xml.etree import ElementTree

import pytest

from bench import matmul, page, results
from bench.__main__ import make_parser
from bench.common import Bench, time_beside
from bench.contest import Contest, Entry
from bench.results import Row, Table


def write_page(folder, tables):
    path = folder / "performance.md"
    path.write_text(f"Before.\n\n{page.BEGIN}\nstale\n{page.END}\n\nAfter.\n")
    page.write(tables, path)
    return path


def test_the_page_has_means_and_losses(tmp_path):
    rows = [
        Row("won", {"gcc": 1e-3, "A & B": 8e-3}, 0.5e-3),
        Row("lost", {"gcc": 2e-6, "A & B": 1e-6}, 1e-6),
        Row("alone", {"gcc": 1}, None),
    ]
    table = Table("Sums", "A note.", "A machine", ["gcc"], ["A & B", "Absent"], {"A & B": "1.2"}, rows=rows)
    results.save(table, tmp_path / "sums.json")
    path = write_page(tmp_path, page.load_tables(tmp_path))

    text = path.read_text()
    assert text.startswith("Before.") and text.endswith("After.\n") and "stale" not in text
    assert "A machine. Peers: A & B 1.2." in text
    assert "| Sums | A & B | 2 | **2.00** | 0.50 | 50% | 25% | lost (0.50) |" in text
    assert "| won | 1.00 ms | 50% | 8.00 ms (8.00) |  |" in text
    chart = ElementTree.parse(tmp_path / page.CHART_NAME)
    assert len({dot.get("fill") for dot in chart.findall("{*}circle")}) == 2
    page.write([table], path)
    assert path.read_text() == text


def test_the_docs_have_a_place_for_the_results():
    assert page.END in page.PAGE.read_text().partition(page.BEGIN)[2]


def test_a_slow_spell_or_a_lucky_round_leaves_a_ratio_alone():
    ours, peer = [1.0, 1.5, 1.5, 1.1, 1.5], [2.0, 3.0, 1.2, 2.2, 9.0]
    assert time_beside(ours, peer) == pytest.approx(2)
    assert time_beside(ours, ours) == 1


def test_only_right_answers_are_raced(tenon, tmp_path):
    def answering(offset):
        return lambda _, case: Entry(lambda calls: 0.01 * calls, lambda: [case.expected[0] + offset], ["1.0"])

    def absent(_bench, _case):
        raise ImportError("no such library")

    options = vars(make_parser().parse_args([f"--tenon={tenon.path}", f"--store={tmp_path}", "--compilers=cc"]))
    del options["sections"]
    bench = Bench(**options | {"seconds": 0}, folder=tmp_path)
    contest = Contest(bench, "key", "Title", "Note.", {"right": answering(0), "wrong": answering(1), "absent": absent})
    case = matmul.make_case(bench, ("u8", "i8"), (3, 5, 7))
    contest.add(case)
    contest.finish()

    (table,) = page.load_tables(tmp_path / "results")
    assert list(table.rows[0].seconds) == ["cc", "right"]
    assert table.about["wrong"] == ["left out: the wrong answer for 3 x 5 x 7"]
    assert table.about["absent"] == ["left out: no such library"]
    case.expected[0][2, 4] += 1
    with pytest.raises(SystemExit, match="Tenon gave the wrong answer"):
        contest.add(case)
