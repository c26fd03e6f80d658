"""The report and JupyterLab in real Chromium."""

import os
import shutil
import socket
import subprocess
import sys
import time

import pytest
import requests

from tests import hostile

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
OFFLINE.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs the `browser` extra")
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        environment = os.environ | {"LD_PRELOAD": ""}  # Chromium only works with its own allocator.
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE, env=environment)
        yield browser.new_page(viewport={"width": 1280, "height": 800})
        browser.close()


@pytest.mark.parametrize("content", ["sample", "hostile"])
def test_the_report_at_desktop_and_phone_width(page, home, request, content):
    if content == "hostile":
        hostile.load(home)
        home.cli("report", "--project", "widget")
    folder = request.getfixturevalue("sample_report") if content == "sample" else home.path / "reports/2026-W10/widget"
    address, problems = (folder / "report.html").as_uri(), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.endswith("report.html") or problems.append(request.url))
    for width in (1280, 768, 360):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.alt)")
        if content == "sample" and width == 1280:
            figures = page.locator(".tiles").bounding_box()
            assert figures["y"] + figures["height"] < 800
    assert problems == []


@pytest.fixture
def lab(home, sample, sample_folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = [f"--port={port}", "--ip=127.0.0.1", "--no-browser", "--allow-root", "--IdentityProvider.token=test"]
    options += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly", "--LabApp.expose_app_in_browser=True"]
    options.append("--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate")
    folders = {name: str(home.path.parent / "jupyter") for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")}
    command = [sys.executable, "-m", "ciquery", "lab", "--data", str(sample_folder), "--", *options]
    process = subprocess.Popen(command, env=os.environ | folders, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    address = f"http://127.0.0.1:{port}"
    for _ in range(300):
        try:
            requests.get(f"{address}/api", timeout=5)
            break
        except requests.ConnectionError:
            time.sleep(0.2)
    yield address
    requests.post(f"{address}/api/shutdown?token=test", timeout=30)
    process.wait(30)


def test_a_notebook_runs_in_jupyterlab_with_live_tables_and_widgets_and_reopens(page, lab, home):
    page.set_default_timeout(120_000)
    page.set_viewport_size({"width": 1280, "height": 7000})
    page.goto(f"{lab}/lab/tree/03-step-durations.ipynb?token=test")
    page.get_by_text("| Idle").wait_for()
    page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")
    chart = page.locator(".widget-html img")
    before = chart.get_attribute("src")
    assert page.locator(".answer").inner_text().startswith("The step “Clone OpenVINO” of ")
    assert page.locator(".jp-RenderedImage img").count() == 10
    assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count() == 0
    page.get_by_label("pipeline", exact=True).select_option("Windows")
    page.locator(".widget-html img[alt*='the jobs']").wait_for()
    assert chart.get_attribute("src") != before

    steps = page.locator(".dt-container", has_text="p90")
    steps.locator("input[type=search]").fill("Clone")
    steps.get_by_text("filtered from").wait_for()
    assert all("Clone" in row for row in steps.locator("tbody tr").all_inner_texts())
    for order in ("ascending", "descending"):
        steps.locator("th", has_text="total").get_by_text("total").click()
        steps.locator(f"th[aria-sort={order}]").wait_for()
    hours = [float(text) for text in steps.locator("tbody td:last-child").all_inner_texts()][::-1]
    assert hours == sorted(hours) != sorted(hours, key=str)

    page.evaluate("window.jupyterapp.shell.currentWidget.context.save()")
    saved = (home.path / "notebooks/03-step-durations.ipynb").read_text(encoding="utf-8")
    assert "Run the notebook to explore" in saved and "widget-view" not in saved
