"""The page in a real browser."""

import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from otel_ascend.catalog import host
from otel_ascend.records import Kernels, Notice, Operator, Origin, Samples
from tests.core.builders import EPOCH, MS, RANK, batch, steps, through
from tests.support import cli

pytestmark = pytest.mark.browser
MARKUP = "</script><b>x</b><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def show():
    flags = ["--disable-gpu", "--disable-background-networking"] + ["--no-sandbox"] * (
        not os.geteuid()
    )
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)

        def show(folder):
            cli("report", folder, "--html", folder / "page.html")
            page, trouble = browser.new_page(offline=True), []
            for kind in ("pageerror", "dialog", "requestfailed"):
                page.on(kind, lambda item: trouble.append(item))
            page.goto((folder / "page.html").as_uri())
            page.wait_for_selector("body[data-drawn]")
            assert not trouble
            return page

        yield show


def plotted(page, title):
    return (
        page.locator("section", has_text=title).locator(".js-plotly-plot").evaluate("x => x.data")
    )


def test_a_simulated_job_s_page(show, runs):
    page = show(runs / "slow")
    assert "SIMULATED" in page.title()
    assert page.inner_text(".verdict") == "1 problem found: slow_kernel."
    assert page.locator("section h2").all_inner_texts() == [
        *("Step time by phase", "Each rank's own time", "Loss and overflows", "Top kernels"),
        *("Step 100 across ranks", "AI core load", "Device memory", "Device temperature"),
    ]
    lanes = {lane for trace in plotted(page, "across ranks") for lane in trace["y"] if lane}
    assert lanes == {f"rank {r} {x}" for r in (0, 1) for x in ("host", "compute", "communication")}


def test_values_reach_their_charts_and_names_stay_text(show, tmp_path):
    stage, times = ((host.STAGE, MARKUP),), [EPOCH + second * 1000 * MS for second in range(9)]
    records = [
        batch(Kernels, [(Operator(MARKUP), 1, 0, MS)]),
        steps([10 * MS] * 3, loss=[2, 1, np.inf]),
        Samples(RANK, host.STAGE_CPU_TIME, stage, times, [1.5 * second for second in range(9)]),
        Notice(MARKUP),
    ]
    through(tmp_path, records, run_id=MARKUP)
    page = show(tmp_path)
    assert page.locator("img, h1 b, li b, svg a, svg tspan[style]").count() == 0
    for place in ("h1", "footer", "section:has-text('Top kernels')", "section:has-text('CPU by')"):
        assert MARKUP in page.text_content(place)
    loss, overflows = plotted(page, "Loss and overflows")
    assert (loss["y"], overflows["x"]) == ([2, 1, None], [3])
    assert set(plotted(page, "CPU by pipeline stage")[0]["y"]) == {1.5}


def test_one_slow_rank_among_a_thousand_shows_in_the_heat_map(show, tmp_path):
    waits = [0 if rank == 701 else 0.06 for rank in range(1024)]
    records = [
        steps([100 * MS] * 4, origin=Origin(f"rank-{rank}", rank), collective_wait=[wait] * 4)
        for rank, wait in enumerate(waits)
    ]
    through(tmp_path, records, trace="none", settle=False)
    [heat] = plotted(show(tmp_path), "own time")
    assert [rank for rank, row in zip(heat["y"], heat["z"], strict=True) if row[0] > 50] == ["701"]
