"""Use the pages as a reader would: use_page.py FOLDER"""

import json
import sys
from contextlib import contextmanager
from pathlib import Path

from browser import Browser

folder = Path(sys.argv[1])


@contextmanager
def visit(name):
    url = (folder / f"{name}.html").as_uri()
    browser.open(url)
    yield
    assert browser.complaints() == [], browser.complaints()
    assert browser.requests() == [url], browser.requests()


def text(selector):
    return browser.texts(selector)[0]


def highest():
    return int(browser.run("document.querySelector('#chart').dataset.highest"))


def moment():
    return int(browser.run("document.querySelector('#chart').ariaValueNow"))


def choose(selector, value):
    browser.run(f"""{{
        const select = document.querySelector("{selector}");
        select.value = "{value}";
        select.dispatchEvent(new Event("change"));
    }}""")


def paper():
    return browser.run("getComputedStyle(document.body).backgroundColor")


def use_chart(peak):
    assert highest() == peak
    assert text("#live-summary").startswith(f"{peak:,} bytes")
    assert text("#verdict").startswith("✓ Fits")
    assert browser.texts("#chart #reserved") and browser.texts("#chart #peak")
    assert {"forward", "backward"} <= set(browser.texts("#chart text"))
    browser.click("#to-capacity")
    assert "capacity 23.99 GiB" in browser.texts("#chart text")
    at_peak = moment()
    browser.mouse("mouseMoved", "#chart", 0.2)
    assert "in the forward phase" in text("#live-summary")
    assert "zoo:resnet:" in text("#live tbody tr")
    browser.mouse("mouseMoved", "#title")
    assert moment() == at_peak
    browser.click("#chart", 0.2)
    browser.mouse("mouseMoved", "#title")
    pinned = moment()
    assert pinned < at_peak and text("#icicle-title") == f"Moment {pinned:,} by layer"
    browser.press("ArrowRight")
    assert moment() == pinned + 1
    browser.mouse("mousePressed", "#chart", 0.1)
    browser.mouse("mouseReleased", "#chart", 0.15)
    assert highest() < peak and not browser.texts("#chart #peak")
    browser.click("#to-peak")
    assert (highest(), moment()) == (peak, at_peak)


def use_icicle():
    browser.click("#icicle [title^='layer1 ']")
    browser.click("#icicle [title^='layer1.0 ']")
    assert browser.texts("#crumbs button") == ["ResNet", "layer1", "0"]
    browser.click("#icicle .cell")
    assert browser.texts("#crumbs button") == ["ResNet", "layer1"]


def use_table():
    names = "#layers tbody td:nth-child(2)"
    assert text(names) == "conv1"
    browser.click("#layers th:nth-child(5) button")
    assert browser.texts(names)[:2] == ["layer4", "layer3"]
    browser.click("#layers th:nth-child(5) button")
    assert browser.texts(names)[-1] == "layer4"
    browser.click("#filter")
    browser.call("Input.insertText", text="maxpool2d")
    assert browser.texts(names) == ["maxpool"]


def use_themes():
    browser.prefer("light")
    light = paper()
    browser.prefer("dark")
    assert paper() != light
    browser.click("#theme")
    assert paper() == light


with Browser() as browser:
    with visit("resnet"):
        (report,) = json.loads((folder / "resnet.json").read_text())["scenarios"]
        use_chart(report["peak_bytes"])
        use_icicle()
        use_table()
        use_themes()
        assert f"The largest batch that fits is {report['fit']['safe']:,};" in text("#batch-summary")
        # On a phone there are several moments to a pixel.
        browser.resize(360, 700)
        browser.run("window.dispatchEvent(new Event('resize'))")
        assert highest() == report["peak_bytes"]
        browser.resize(1280, 900)
    with visit("small"):
        assert highest() == 440_000 + 10 * 4440
        choose("#scenario", 1)
        assert highest() == 440_000 + 20 * 4440
    with visit("served"):
        assert browser.run("document.querySelector('#batch-section').offsetHeight") == 0
    with visit("fused"):
        assert text("#fused-count") == "This kernel fuses 2 lines"
        assert "x.cos()" in browser.run("document.querySelector('#fused-lines').textContent")
    with visit("hostile"):
        browser.click("#chart", 0.3)
        browser.click("#icicle .cell:nth-child(2)")
        for view in ("#layers", "#live"):
            assert "odd.</script><img src=x onerror=alert(1)>" in browser.texts(f"{view} td")
        assert "odd.<!--<script>]]>&amp;{{data}}" in browser.texts("#layers td")
        assert "# </script><b>" in text("#live")
        assert browser.texts("img, b") == [] and len(browser.texts("script")) == 2
