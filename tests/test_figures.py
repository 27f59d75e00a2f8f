"""No build is slower or larger than tests/figures.tsv says."""

import pytest

from tests import figures


@pytest.mark.parametrize("row", figures.read_table(), ids=figures.row_name)
def test_no_figure_is_worse_than_pinned(row, tenon, request, monkeypatch):
    if row["model"].startswith("shared/"):
        request.getfixturevalue("shared")
    monkeypatch.setenv("TENON_CACHE_DIR", tenon.env["TENON_CACHE_DIR"])
    ratios = figures.changes(row, figures.measure(row, tenon.folder))
    assert max(ratios.values()) <= 1 + figures.TOLERANCE, f"{ratios}; if that is intended, run `make figures`"
