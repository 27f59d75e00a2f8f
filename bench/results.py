"""The figures of a comparison: kept as JSON, so that separate runs add up to one page, and written as Markdown."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean

from bench.common import markdown_head, markdown_row


@dataclass
class Row:
    name: str
    seconds: dict[str, float]  # of a call, by contestant; a peer that could not run the case is absent
    seconds_at_peak: float | None  # what its multiply-adds alone would take


@dataclass
class Table:
    title: str
    note: str
    machine: str
    ours: list[str]  # speeds are those of the first
    peers: list[str]
    versions: dict[str, str] = field(default_factory=dict)
    about: dict[str, list[str]] = field(default_factory=dict)  # the kernels that each chose, or why it is absent
    peaks: dict[str, float] = field(default_factory=dict)  # operations a second on one core, by type
    rows: list[Row] = field(default_factory=list)

    def speeds(self, peer: str, ours: str | None = None) -> dict[str, float]:
        """Above 1, Tenon is faster."""
        return {row.name: row.seconds[peer] / row.seconds[ours or self.ours[0]] for row in self.rows_with(peer)}

    def rows_with(self, contestant: str) -> list[Row]:
        return [row for row in self.rows if contestant in row.seconds]

    def measured_peers(self) -> list[str]:
        return [peer for peer in self.peers if self.rows_with(peer)]

    def share_of_peak(self, contestant: str, rows: list[Row]) -> str:
        shares = [row.seconds_at_peak / row.seconds[contestant] for row in rows if row.seconds_at_peak]
        return f"{geometric_mean(shares):.0%}" if shares else ""

    def markdown_head(self) -> str:
        return markdown_head(["", self.ours[0], "of peak", *self.ours[1:], *self.peers])

    def markdown_row(self, row: Row) -> str:
        first, *others = (format_seconds(row.seconds[name]) for name in self.ours)
        peers = [
            f"{format_seconds(row.seconds[peer])} ({self.speeds(peer)[row.name]:.2f})" if peer in row.seconds else ""
            for peer in self.peers
        ]
        return markdown_row([row.name, first, self.share_of_peak(self.ours[0], [row]), *others, *peers])

    def markdown_means(self) -> str:
        def line(ours: str) -> str:
            speeds = [self.speeds(peer, ours).values() for peer in self.peers]
            means = [f"**{geometric_mean(values):.2f}**" if values else "" for values in speeds]
            blanks = [""] * (len(self.ours) - 1)
            return markdown_row([f"geometric mean, {ours}", "", self.share_of_peak(ours, self.rows), *blanks, *means])

        return "\n".join(map(line, self.ours))

    def markdown_about(self) -> str:
        names = {peer: f"{peer} {self.versions.get(peer, '')}".strip() for peer in self.about}
        return "\n".join(f"- {names[peer]}: {'; '.join(facts)}." for peer, facts in self.about.items())

    def markdown_peaks(self) -> str:
        return ", ".join(f"{rate / 1e9:.0f} GOP/s in {kind}" for kind, rate in self.peaks.items())


def format_seconds(seconds: float) -> str:
    value, unit = (seconds * 1e3, "ms") if seconds >= 1e-3 else (seconds * 1e6, "us")
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def save(table: Table, path: Path) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(asdict(table), indent=1))
    partial.replace(path)


def load(path: Path) -> Table:
    fields = json.loads(path.read_text())
    return Table(**{**fields, "rows": [Row(**row) for row in fields["rows"]]})
