"""Use a snapshot's pages as a reader would: use_page.py FOLDER"""

import sys
from pathlib import Path

from browser import Browser

with Browser() as browser:
    browser.open((Path(sys.argv[1]) / "fails.html").as_uri())
    assert browser.texts("#live-title") == ["Live when memory ran out"]
    assert "proj/net.py:5" in browser.texts("#live")[0]
    assert len(browser.texts("#failure, #reserved")) == 2
    assert browser.run("document.querySelector('#layers-section').offsetHeight") == 0
    assert browser.texts("#scenario option") == ["GPU 0, recorded", "Net"]
    browser.run("""{ const list = document.querySelector('#scenario');
        list.value = 1; list.dispatchEvent(new Event('change')); }""")
    assert browser.texts("#live-title") == ["Live at the peak"]
    assert browser.run("document.querySelector('#layers-section').offsetHeight") > 0
    assert browser.complaints() == [], browser.complaints()

    browser.open((Path(sys.argv[1]) / "hostile.html").as_uri())
    assert "</script><img src=x>?{{data}}" in browser.texts("#live")[0]
    assert browser.texts("img, b") == [] and len(browser.texts("script")) == 2
    assert browser.complaints() == [], browser.complaints()
