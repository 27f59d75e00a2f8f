"""`tenon report`, as a browser lays it out."""

import html
import itertools
import json
import os
import re
import shutil

import numpy as np
import pytest
from conftest import DIGITS, ROOT
from tflite_builder import residual_network

# Added to a copy of the page, it replaces the page by what it finds there.
SURVEY = """<script>
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const box = element => { const r = element.getBoundingClientRect(); return [r.left, r.top, r.right, r.bottom]; };
const place = (path, share) => {
    const point = path.getPointAtLength(share * path.getTotalLength()).matrixTransform(path.getScreenCTM());
    return [point.x, point.y];
};
const shape = (g, tag) => ({title: g.firstChild.textContent, box: box(g.querySelector(tag))});
all("details").forEach(details => details.open = true);
const found = {
    overflows: document.documentElement.scrollWidth > document.documentElement.clientWidth,
    outside: all("[src], link, script").length - 1,
    deadLinks: all("a").filter(a => !document.getElementById(a.getAttribute("href").slice(1))).length,
    nodes: all(".graph g").map(g => ({name: g.querySelector(".name").textContent, box: box(g.querySelector("rect"))})),
    arrows: all(".edge").map(path => place(path, 1)),
    lanes: all(".lane").map(box),
    remarks: all(".remark").map(remark => remark.parentNode.removeChild(remark).textContent),
    rows: all("tbody tr").map(row => all("td", row).map(cell => cell.textContent.trim())),
    buffers: all(".workspace g").map(g => shape(g, "rect")),
    queues: all("#queues + svg .queue").map(g => shape(g, "path")),
    kernels: all(".kernel").map(kernel => all("pre", kernel).map(pre => ({text: pre.textContent, box: box(pre)}))),
    text: document.body.innerText,
};
document.body.textContent = JSON.stringify(found);
</script>"""


def survey(tenon, file, *options):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    tenon("report", file, "--seconds", 0, "-o", "page.html", *options)
    copy = tenon.write("survey.html", (tenon.folder / "page.html").read_text() + SURVEY)
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --window-size=1280,900 --dump-dom"
    dumped = tenon.tool(browser, *flags.split(), f"--user-data-dir={tenon.folder / 'profile'}", copy.as_uri())
    page = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dumped, re.DOTALL)[1]))
    assert not (page["overflows"] or page["outside"] or page["deadLinks"])
    return page


def overlap(a, b):
    return min(a[2], b[2]) > max(a[0], b[0]) + 1 and a[1] < b[3] and b[1] < a[3]


def number(text):
    return int(text.replace(",", ""))


def test_the_graph_the_layers_the_workspace_and_the_kernels(tenon):
    model, y = residual_network(np.int8)
    (tenon.folder / "net.tflite").write_bytes(model.bytes(y))
    page = survey(tenon, "net.tflite", "--target", "cortex-m4")
    bench = json.loads(tenon("bench", "net.tflite", "--target", "cortex-m4", "--json").stdout)

    assert [(row[0], number(row[4]), number(row[5])) for row in page["rows"]] == [
        (layer["name"], layer["cycles"], layer["instructions"]) for layer in bench["kernels"]
    ]
    assert all(row[2] == "CPU" and bool(row[3]) == row[7].endswith("%") for row in page["rows"])
    assert [node["name"] for node in page["nodes"]][1:-1] == [row[0] for row in page["rows"]]

    convolving = sum(layer["instructions"] for layer in bench["kernels"] if layer["name"].startswith("conv_"))
    share = int(re.search(r"\bconv (\d+)%", page["text"])[1])
    assert share == pytest.approx(100 * convolving / sum(number(row[5]) for row in page["rows"]), abs=1)

    ends = [re.search(r"([\d,]+) bytes at ([\d,]+)", buffer["title"]).groups() for buffer in page["buffers"]]
    assert 0 <= bench["workspace_bytes"] - max(number(size) + number(start) for size, start in ends) < 64
    for schedule, c in page["kernels"]:
        name = re.match(r"schedule (\w+) {", schedule["text"])[1]
        assert f"void compute_{name}(" in c["text"]
        assert schedule["box"][1] == c["box"][1] and schedule["box"][2] < c["box"][0]


def test_a_tangled_graph_is_drawn_without_overlaps(tenon):
    random = np.random.default_rng(0)
    sources = [{int(random.integers(max(0, n - 9), n + 1)), n - int(n % 3 == 2)} for n in range(40)]
    lines = [f"t{n + 1} = mix(t{min(pair)}, t{max(pair)})" for n, pair in enumerate(sources)]
    results = sorted(set(range(1, 41)) - set().union(*sources))
    tenon.write(
        "g.tn",
        "kernel mix(a: i32[4], b: i32[4]) -> (y: i32[4]) { y[i] = sum[k < 4](a[k] * b[(i + k) % 4]) }\n"
        f"graph g(t0: i32[4]) -> ({', '.join(f't{n}: i32[4]' for n in results)}) {{ {'  '.join(lines)} }}",
    )
    page = survey(tenon, "g.tn", "--target", "c")
    boxes = [node["box"] for node in page["nodes"]]
    assert len(boxes) == 41 + len(results)
    assert not any(overlap(a, b) for a, b in itertools.combinations(boxes, 2))
    assert not any(overlap(lane, box) for lane in page["lanes"] for box in boxes)
    arriving = [sum(abs(x - box[0]) < 2 and box[1] < y < box[3] for x, y in page["arrows"]) for box in boxes]
    assert arriving == [0] + [2] * 40 + [1] * len(results)


@pytest.mark.parametrize(
    ("target", "queues", "peak"),
    [
        ("vta", ["load", "compute", "store"], "256.0"),
        ("gemmini", ["load", "execute", "store"], "256.0"),
        (ROOT / "examples/accelerator/wren.tn", ["dma", "array"], "28.4"),
    ],
    ids=["vta", "gemmini", "described"],
)
def test_an_accelerators_queues(tenon, target, queues, peak):
    page = survey(tenon, DIGITS, "--target", target)
    assert {row[2] for row in page["rows"]} == {"accelerator", "CPU"}
    assert "not used: the accelerator: it is no product of matrices" in page["remarks"]
    assert f"The peak is {peak} multiply-adds per cycle" in page["text"]

    titles = [re.fullmatch(r"(\w+): busy for (\S+) of (\S+) cycles", queue["title"]) for queue in page["queues"]]
    assert [title[1] for title in titles] == ["CPU", *queues]
    busy, cycles = [number(title[2]) for title in titles], number(titles[0][3])
    offloaded = [row for row in page["rows"] if row[2] == "accelerator" and row[3]]
    assert cycles == pytest.approx(sum(number(row[6]) for row in page["rows"]), abs=100)
    assert busy[0] == pytest.approx(sum(number(row[5]) for row in page["rows"]), abs=100)
    assert min(busy) > 0 and max(busy) <= cycles
    assert busy[2] >= sum(number(row[3]) for row in offloaded) / float(peak)
    assert all(queue["box"][3] > queue["box"][1] for queue in page["queues"])


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ("--workspace-limit 2176 --io-in-workspace", "<title>image: "),
        ("--pool fast=512 --pool slow", "pool slow"),
    ],
)
def test_other_plans_of_memory(tenon, options, phrase):
    tenon("report", DIGITS, "--target", "c", "--seconds", 0, "-o", "page.html", *options.split())
    assert phrase in (tenon.folder / "page.html").read_text().partition('class="workspace"')[2]


def test_c_from_the_input_stays_text(tenon):
    tenon.write(
        "k.tn",
        """instr keep(y: f32[4], x: f32[4]) {
          does { y[i] = x[i] }
          emit "/* </pre><script>&lt; */ memcpy({y}, {x}, 16);"
        }
        kernel k(a: f32[4]) -> (b: f32[4]) { b[i] = a[i] }
        schedule k { tensorize(i, keep) }""",
    )
    tenon("report", "k.tn", "--target", "c", "--seconds", 0, "-o", "page.html")
    assert html.escape("/* </pre><script>&lt; */") in (tenon.folder / "page.html").read_text()
    assert "-o PAGE.html" in tenon("report", "k.tn", status=2).stderr
