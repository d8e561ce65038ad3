"""Follows the manual's relative links, and looks for pages that the README omits: links.py ROOT"""

import re
import sys
from pathlib import Path

README = Path(sys.argv[1], "README.md")
PAGES = sorted(Path(sys.argv[1], "docs").glob("*.md"))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        yield page.parent / name if name else page, anchor


found = [
    f"{page}: no {target}#{anchor}"
    for page in [README, *PAGES]
    for target, anchor in links(page)
    if not target.exists() or (anchor and anchor not in anchors(target))
]
listed = {target for target, _ in links(README)}
found += [f"{README}: no link to {page}" for page in PAGES if page not in listed]
sys.exit("\n".join(found) or 0)
