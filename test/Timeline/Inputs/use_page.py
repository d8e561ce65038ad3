"""Use the pages as a reader would: use_page.py FOLDER"""

import json
import sys
from contextlib import contextmanager
from itertools import combinations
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


def is_zoomed():
    return browser.run("document.querySelector('#whole-step').ariaDisabled") == "false"


def focus(selector):
    browser.run(f"document.querySelector({json.dumps(selector)}).focus()")


def has_focus(selector):
    return browser.run(f"document.activeElement.matches({json.dumps(selector)})")


def use_mouse():
    pinned = moment()
    browser.mouse("mousePressed", "#chart", 0.3)
    browser.mouse("mouseReleased", "#chart", 0.4)
    assert is_zoomed()
    # Low down, where the cursor's line is under the pointer.
    browser.mouse("mouseMoved", "#chart", down=0.9)
    browser.click("#chart", down=0.9)
    browser.click("#chart", down=0.9, count=2)
    browser.mouse("mouseMoved", "#title")
    assert not is_zoomed() and moment() == pinned
    browser.click("#chart", 0.2, button="right")
    browser.mouse("mouseMoved", "#title")
    assert moment() == pinned


def use_chart_keys():
    focus("#chart")
    pinned = moment()
    browser.press("+", control=True)
    assert not is_zoomed()
    browser.press("+")
    assert is_zoomed() and moment() == pinned
    browser.press("-")
    browser.press("-")
    assert not is_zoomed()
    for key in ("+", "+", "+", "Home"):
        browser.press(key)
    edge = moment()
    browser.press("ArrowLeft")
    assert 0 < edge < pinned and moment() == edge - 1
    browser.press("0")
    assert not is_zoomed()
    browser.press("+")
    focus("#whole-step")
    browser.press("Enter")
    assert not is_zoomed() and has_focus("#whole-step")
    browser.click("#to-peak")


def use_long_list():
    scroll = "document.querySelector('#live-box').scrollTop"
    focus("#live tfoot button")
    browser.press("Enter")
    place = browser.run(scroll)
    assert has_focus("#live-box") and place > 0
    browser.mouse("mouseMoved", "#chart", 0.2)
    browser.mouse("mouseMoved", "#title")
    assert len(browser.texts("#live tbody tr")) == 120 and browser.run(scroll) == place


def use_icicle_keys():
    assert browser.texts("#icicle .cell:not([aria-label])") == []
    focus("#crumbs button")
    browser.press("Enter")
    assert has_focus("#crumbs button") and browser.texts("#crumbs button") == ["ResNet"]
    for key in ("Tab", "ArrowDown", "ArrowRight"):
        browser.press(key)
    assert has_focus("[aria-label^='bn1 ']") and text("#icicle-detail").startswith("bn1 ")
    assert browser.run("getComputedStyle(document.activeElement).outlineStyle") == "solid"
    browser.press("ArrowDown")
    assert has_focus(".tensor")
    browser.press("ArrowUp")
    browser.press("Enter")
    assert browser.texts("#crumbs button") == ["ResNet", "bn1"]
    browser.press("Escape")
    assert browser.texts("#crumbs button") == ["ResNet"] and has_focus("#icicle .cell")
    browser.press("Tab")
    assert has_focus("#filter")


def use_touch():
    browser.call("Emulation.setTouchEmulationEnabled", enabled=True)
    at_peak = moment()
    browser.tap("#chart", 0.3)
    pinned = moment()
    assert pinned < at_peak
    browser.swipe("#chart", 0.5, 0.6, 0.7)
    assert is_zoomed()
    browser.tap("#chart", 0.8, count=2)
    assert not is_zoomed() and moment() == pinned
    browser.call("Emulation.setTouchEmulationEnabled", enabled=False)


def check_labels(width):
    browser.resize(width, 800)
    browser.run("window.dispatchEvent(new Event('resize'))")
    for chart in ("#chart", "#batch"):
        frame, *labels = browser.run(f"""[...document.querySelectorAll("{chart}, {chart} text")]
            .map(each => ({{...each.getBoundingClientRect().toJSON(), text: each.textContent}}))""")
        for label in labels:
            assert frame["left"] <= label["left"] and label["right"] <= frame["right"] + 1, label
        for a, b in combinations(labels, 2):
            across = min(a["right"], b["right"]) - max(a["left"], b["left"])
            down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
            assert min(across, down) <= 1, (a, b)
    for line in ("html", "#live-summary"):
        found = f"document.querySelector('{line}')"
        assert browser.run(f"{found}.scrollWidth <= {found}.clientWidth"), line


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
        use_mouse()
        use_chart_keys()
        use_long_list()
        use_icicle()
        use_icicle_keys()
        use_table()
        use_themes()
        assert f"The largest batch that fits is {report['fit']['safe']:,};" in text(
            "#batch-summary"
        )
        # On a phone there are several moments to a pixel.
        browser.resize(360, 700)
        browser.run("window.dispatchEvent(new Event('resize'))")
        assert highest() == report["peak_bytes"]
        browser.resize(1280, 900)
    with visit("over"):
        check_labels(320)
        check_labels(390)
        use_touch()
        check_labels(1280)
    with visit("imported"):
        assert "stored" not in text("#title") + text("title") and "Llama" in text("#title")
        assert "Only the first and the last of the 8 decoding steps" in text("#notes")
        check_labels(390)
        check_labels(1280)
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
