"""The real TensorBoard, in Chromium, and Weights & Biases offline. These run only in a sweep."""

import os
import re
import shutil
import subprocess
import sys

import pytest

import gradwell as gw
from gradwell import nn
from tests.summary.logs import WITHOUT_TENSORFLOW

QUIET_BROWSER = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
SERVE = WITHOUT_TENSORFLOW + "from tensorboard.main import run_main; run_main()"


@pytest.fixture(autouse=True)
def only_in_a_sweep(sweep):
    if not sweep:
        pytest.skip("it runs with --sweep")


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(64, 32), nn.ReLU())
        self.head = nn.Linear(32, 10)

    def forward(self, image):
        return self.head(self.encoder(image))


def log_a_run(folder):
    gw.manual_seed(0)
    labels, patterns = gw.arange(64) % 10, gw.rand(10, 64)
    model, images = Classifier(), patterns[labels]
    optimizer = gw.optim.SGD(model.parameters(), lr=0.5)
    with gw.summary.SummaryWriter(folder / "first") as writer:
        writer.add_graph(model, images)
        writer.add_images("inputs", images[:16].view(16, 1, 8, 8))
        for step in range(40):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            writer.add_scalar("loss", loss, step)
            writer.add_histogram("head/weight", model.head.weight, step)


@pytest.fixture
def address(tmp_path):
    log_a_run(tmp_path / "runs")
    options = ["--logdir", tmp_path / "runs", "--host", "127.0.0.1", "--port", "0", "--load_fast", "false"]
    with subprocess.Popen(
        [sys.executable, "-c", SERVE, *options], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            said = ""
            while not (found := re.search(r"http://127\.0\.0\.1:\d+/", said)):
                said += (line := server.stderr.readline())
                assert line, said
            assert "TensorFlow installation not found" in said
            yield found[0]
        finally:
            server.kill()


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")) and not os.environ.get("CI"):
        pytest.skip("it needs chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program or "chromium", args=QUIET_BROWSER)
        yield browser.new_page(viewport={"width": 1100, "height": 720})
        browser.close()


def test_tensorboard_shows_scalars_histograms_images_and_a_graph_that_expands(address, page, tmp_path):
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    page.goto(f"{address}#scalars")
    line = page.locator("tf-scalar-card .line-plot path").first
    expect(line).to_have_attribute("d", re.compile(r"(L[^L]+){39}"))
    page.screenshot(path=tmp_path / "scalars.png")

    page.goto(f"{address}#histograms")
    expect(page.locator("vz-histogram-timeseries g.histogram")).to_have_count(40)
    page.screenshot(path=tmp_path / "histograms.png")

    page.goto(f"{address}#images")
    expect(page.locator("tf-image-loader img")).to_have_js_property("naturalWidth", 64)
    page.screenshot(path=tmp_path / "images.png")

    page.goto(f"{address}#graphs")
    name = ""
    for part in "Classifier", "/Sequential[encoder]", "/Linear[0]":
        name += part
        page.locator(f'g.node[data-name="{name}"] > .nodeshape').dispatch_event("dblclick")
    expect(page.locator(f'g.node[data-name="{name}/matmul"]')).to_be_visible()
    expect(page.locator("g.edge text", has_text="64×32").first).to_be_attached()  # noqa: RUF001
    page.get_by_text("Fit to screen").click()
    page.wait_for_timeout(1500)  # for the picture: the view glides into place
    page.screenshot(path=tmp_path / "graph.png")


SYNCED = """
import wandb
from gradwell.utils.tensorboard import SummaryWriter

with wandb.init(sync_tensorboard=True, settings=wandb.Settings(x_disable_stats=True, x_disable_meta=True)):
    with SummaryWriter("logs") as writer:
        for step in range(3):
            writer.add_scalar("train/loss", 1234.5 + step, step)
"""


def test_weights_and_biases_takes_the_logs_offline(tmp_path):
    if not shutil.which("wandb", path=os.path.dirname(sys.executable)):
        pytest.skip("it needs wandb")
    folders = dict.fromkeys(("HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"), str(tmp_path))
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_DISABLE_GIT": "true"}
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW + "sys.modules['torch'] = None" + SYNCED]
    subprocess.run(command, cwd=tmp_path, env=os.environ | folders | offline, check=True, timeout=120)
    (record,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert all(each.encode() in record.read_bytes() for each in ("train/loss", "1234.5", "1235.5", "1236.5"))
