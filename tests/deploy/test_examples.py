"""`examples/deploy`: one network is trained and exported, and programs with no Python call it."""

import functools
import http.server
import json
import os
import re
import runpy
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import gradwell as gw
from tests.deploy.elsewhere import JNA, needs, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the examples' commands are for Linux")


def arc(x, y, across, down, start, end):
    """Part of an ellipse, from one angle in degrees to another. 90 is its top."""
    angles = np.radians(np.linspace(start, end, 12))
    return list(zip(x + across * np.cos(angles), y - down * np.sin(angles)))


# Each digit's strokes, in a box of 60 by 100.
STROKES = [
    [arc(30, 50, 30, 50, 90, 450)],
    [[(30, 0), (30, 100)]],
    [[*arc(28, 25, 26, 25, 170, -40), (0, 100), (60, 100)]],
    [arc(26, 24, 26, 24, 160, -90) + arc(28, 74, 30, 26, 90, -160)],
    [[(30, 0), (0, 62), (60, 62)], [(44, 25), (40, 100)]],
    [[(56, 0), (8, 0), (5, 44), *arc(26, 70, 30, 30, 130, -140)]],
    [arc(46, 65, 44, 65, 90, 180) + arc(30, 74, 28, 26, 180, 520)],
    [[(0, 0), (60, 0), (20, 100)]],
    [arc(30, 23, 24, 23, -90, 270), arc(30, 73, 28, 27, 90, 450)],
    [[*arc(28, 25, 26, 25, 0, 360), *arc(24, 60, 31, 40, 0, -130)]],
]


def drawn(digit, generator, wobble):
    """Its strokes on the page's pad, at some size, place and slant."""
    scale = generator.uniform(0.8, 2.2)
    matrix = scale * np.array([[generator.uniform(0.8, 1.15), 0], [generator.uniform(-0.15, 0.05), 1]])
    shift = 150 + generator.uniform(-25, 25, 2)
    strokes = [np.array(stroke) - (30, 50) for stroke in STROKES[digit]]
    return [((each + generator.normal(0, wobble, each.shape)) @ matrix + shift).tolist() for each in strokes]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """A copy of the folder after its script has run, and what the model says of the samples."""
    folder = tmp_path_factory.mktemp("examples") / "deploy"
    shutil.copytree(Path(__file__).parents[2] / "examples/deploy", folder, ignore=lambda *_: ["build"])
    model = runpy.run_path(str(folder / "export.py"))["main"]()
    samples = np.loadtxt(folder / "build/samples.txt", np.float32)
    with gw.no_grad():
        return folder, model(gw.from_numpy(samples).view(10, 1, 8, 8)).numpy()


def run_as_its_comment_says(source):
    commands = re.findall(r"^(?: \*|//) {5}(.*)", source.read_text(), re.MULTILINE)
    needs(commands[0].split()[0])
    strict = [re.sub(r"^(cc|c\+\+) ", r"\1 -Wall -Wextra -pedantic -Werror ", each) for each in commands]
    return run("sh", "-ec", "\n".join(strict), cwd=source.parent, env={"PATH": os.environ["PATH"]})


def test_the_programs_and_the_pages_script_agree_with_the_model(example):
    """One test, so that parallel workers don't each train the network."""
    folder, wanted = example
    needs(JNA)
    for source in ("classify.c", "classify.cpp", "Classify.java"):
        digits, probabilities = np.loadtxt(run_as_its_comment_says(folder / source).decode().splitlines()).T
        assert digits.tolist() == list(range(10)), source
        np.testing.assert_allclose(probabilities, wanted.max(1), atol=1e-4, err_msg=source)

    script = """
        import { readFileSync } from "fs";
        import { imageOf, loadModel } from "./digits.js";
        const classify = await loadModel(readFileSync("build/digits.wasm"));
        const [images, drawings] = JSON.parse(readFileSync(0));
        console.log(JSON.stringify([...images, ...drawings.map(imageOf)].map(classify)));"""
    generator, labels = np.random.default_rng(0), np.tile(np.arange(10), 20)
    given = np.loadtxt(folder / "build/samples.txt").tolist(), [drawn(each, generator, 2) for each in labels]
    command = needs("node"), "--input-type=module", "-e", script
    found = np.array(json.loads(run(*command, input=json.dumps(given).encode(), cwd=folder)))
    np.testing.assert_allclose(found[:10], wanted, atol=1e-4)
    assert (found[10:].argmax(1) == labels).mean() >= 0.9


def test_the_page_recognises_what_a_mouse_draws(request, sweep):
    if not sweep:
        pytest.skip("Chromium runs under --sweep")
    from playwright.sync_api import expect, sync_playwright

    folder, _ = request.getfixturevalue("example")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
    generator, errors = np.random.default_rng(0), []
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        sync_playwright() as playwright,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        request.addfinalizer(server.shutdown)
        browser = playwright.chromium.launch(executable_path=needs("chromium", in_ci=False), args=flags)
        page = browser.new_page(viewport={"width": 760, "height": 560})
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        expect(page.locator("#note")).to_contain_text("WebAssembly")
        pad = page.locator("#pad").bounding_box()
        for digit in range(10):
            page.click("#clear")
            expect(page.locator("#digit")).to_have_text("")
            for stroke in drawn(digit, generator, 0):
                for index, (x, y) in enumerate(stroke):
                    page.mouse.move(pad["x"] + x, pad["y"] + y)
                    if index == 0:
                        page.mouse.down()
                page.mouse.up()
            expect(page.locator("#digit")).to_have_text(str(digit))
            page.screenshot(path=folder / f"build/page{digit}.png")
    assert errors == []
