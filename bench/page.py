"""Writes the kept results into the docs: one table, one chart, and the rows behind them."""

from pathlib import Path
from statistics import geometric_mean

from bench import chart, results
from bench.common import HERE, Bench, markdown_row, require
from bench.results import Table

PAGE = HERE.parent / "docs/performance.md"
BEGIN, END = "<!-- `make bench` writes from here -->", "<!-- to here -->"
CHART_NAME = "performance.svg"
# Tables come in the order of the first of these that starts their key, and then those held to AVX2 likewise.
ORDER = ["matmul-f32", "matmul-u8", "matmul", "models", "onnx", "vision", "threads", "tuned", ""]
MOST_LOSSES_NAMED = 3


def load_tables(folder: Path) -> list[Table]:
    def place(path: Path) -> tuple[bool, int, str]:
        key = path.stem.removeprefix("avx2-")
        return key != path.stem, [key.startswith(start) for start in ORDER].index(True), key

    return [results.load(path) for path in sorted(folder.glob("*.json"), key=place)]


def describe_losses(speeds: dict[str, float]) -> str:
    losses = sorted((speed, name) for name, speed in speeds.items() if chart.is_loss(speed))
    named = [f"{name} ({speed:.2f})" for speed, name in losses[:MOST_LOSSES_NAMED]]
    return ", ".join(named) + (f" and {len(losses) - len(named)} more" if len(losses) > len(named) else "")


def summary(tables: list[Table]) -> str:
    lines = [
        markdown_row(["Workload", "Peer", "Cases", "Speed", "Least", "Tenon, of peak", "Peer, of peak", "Losses"]),
        "|---|---|--:|--:|--:|--:|--:|---|",
    ]
    for table in tables:
        for index, peer in enumerate(table.measured_peers()):
            speeds, rows = table.speeds(peer), table.rows_with(peer)
            figures = [str(len(rows)), f"**{geometric_mean(speeds.values()):.2f}**", f"{min(speeds.values()):.2f}"]
            shares = [table.share_of_peak(name, rows) for name in (table.ours[0], peer)]
            lines.append(markdown_row(["" if index else table.title, peer, *figures, *shares, describe_losses(speeds)]))
    return "\n".join(lines)


def describe_setting(tables: list[Table]) -> str:
    machines = dict.fromkeys(table.machine for table in tables)
    peers = ", ".join(dict.fromkeys(f"{peer} {number}" for table in tables for peer, number in table.versions.items()))
    return f"Measured on: {'. Also: '.join(machines)}. Peers: {peers}."


def details(table: Table) -> str:
    peaks = f" The peak of a core is {table.markdown_peaks()}." if table.peaks else ""
    rows = "\n".join([table.markdown_head(), *map(table.markdown_row, table.rows), table.markdown_means()])
    return f"**{table.title}.** {table.note}{peaks}\n\n{rows}\n\n{table.markdown_about()}"


def write(tables: list[Table], page: Path) -> None:
    before, begin, rest = page.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    require(begin and end, f"{page} lacks the lines {BEGIN} and {END}")
    groups = [
        chart.Group(table.title, {peer: list(table.speeds(peer).values()) for peer in table.measured_peers()})
        for table in tables
        if table.measured_peers()
    ]
    page.with_name(CHART_NAME).write_text(chart.draw(groups))
    parts = [
        describe_setting(tables),
        f"![Tenon's speed against each peer]({CHART_NAME})",
        summary(tables),
        "<details><summary>Every case, with Tenon's speed in brackets, and the kernels that each peer chose</summary>",
        *map(details, tables),
        "</details>",
    ]
    page.write_text("\n\n".join([before + BEGIN, *parts, END + after]))


def update(bench: Bench) -> None:
    tables = load_tables(bench.stored("results"))
    require(tables, f"there are no results in {bench.store} yet")
    write(tables, PAGE)
    print(f"\n## Summary\n\n{summary(tables)}\n\nWrote {PAGE} and {CHART_NAME} beside it.")
