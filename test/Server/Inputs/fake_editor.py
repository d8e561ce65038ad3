"""An editor for tests. A cursor is given as a piece of the text, with `‸` at its place."""

import os
import re
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote, urlparse

from lsp_client import Client, RequestError

LINE_END = re.compile(r"\r\n|\r|\n")
CAPABILITIES = {
    "workspace": {
        "inlayHint": {"refreshSupport": True},
        "didChangeWatchedFiles": {"dynamicRegistration": True},
    },
    "textDocument": {"documentSymbol": {"hierarchicalDocumentSymbolSupport": True}},
}


def same(actual, expected):
    assert actual == expected, f"\n  actual: {actual!r}\nexpected: {expected!r}"


def has(whole, *parts):
    for part in parts:
        assert part in whole, f"{part!r} is not in {whole!r}"


def refusal(request):
    try:
        result = request()
    except RequestError as error:
        return str(error)
    raise AssertionError(f"expected a refusal, got {result!r}")


def position_of(text, index):
    lines = LINE_END.split(text[:index])
    return {"line": len(lines) - 1, "character": len(lines[-1].encode("utf-16-le")) // 2}


def index_of(text, position):
    start = [0, *(end.end() for end in LINE_END.finditer(text))][position["line"]]
    units = text[start:].encode("utf-16-le")[: 2 * position["character"]]
    return start + len(units.decode("utf-16-le"))


def edited(text, edits):
    spans = [
        (*(index_of(text, edit["range"][side]) for side in ("start", "end")), edit["newText"])
        for edit in edits
    ]
    for start, end, new in sorted(spans, reverse=True):
        text = text[:start] + new + text[end:]
    return text


class Editor(Client):
    def __init__(self, *flags, capabilities=CAPABILITIES):
        self.folder = Path(sys.argv[1])
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        super().__init__(os.environ["WILLFIT"], *flags)
        self.texts = {}
        self.current = None
        self.request("initialize", {"rootUri": self.folder.as_uri(), "capabilities": capabilities})
        self.notify("initialized", {})

    def uri(self, name):
        return name if ":" in name else (self.folder / name).as_uri()

    def text(self, uri=None):
        uri = uri or self.current
        if uri in self.texts:
            return self.texts[uri]
        return Path(unquote(urlparse(uri).path)).read_text(encoding="utf-8")

    def save(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text, encoding="utf-8")

    def open(self, text, name="main.wf"):
        self.current = self.uri(name)
        self.texts[self.current] = text
        self.notify("textDocument/didOpen", {"textDocument": {"uri": self.current, "text": text}})

    def shut(self, name):
        del self.texts[self.uri(name)]
        self.notify("textDocument/didClose", {"textDocument": {"uri": self.uri(name)}})

    def replace(self, old, new):
        text = self.text()
        start = text.index(old)
        span = {"start": position_of(text, start), "end": position_of(text, start + len(old))}
        self.texts[self.current] = text.replace(old, new, 1)
        changes = [{"range": span, "text": new}]
        self.notify(
            "textDocument/didChange",
            {"textDocument": {"uri": self.current}, "contentChanges": changes},
        )

    def ask(self, method, cursor=None, **params):
        self.settle()
        return self.ask_at_once(method, cursor, **params)

    def ask_at_once(self, method, cursor=None, **params):
        if cursor:
            index = self.text().index(cursor.replace("‸", "")) + cursor.index("‸")
            place = params["position"] = position_of(self.text(), index)
            params["range"] = {"start": place, "end": place}
        params["textDocument"] = {"uri": self.current}
        return self.request("textDocument/" + method, params)

    def settle(self):
        # Even this refusal comes after the diagnostics of the edits before it.
        nowhere = {"textDocument": {"uri": "untitled:nowhere"}}
        refusal(lambda: self.request("textDocument/documentSymbol", nowhere))

    def diagnostics(self, name="main.wf"):
        self.settle()
        return self.published[self.uri(name)]

    def problems(self, name="main.wf"):
        """The code of each diagnostic, and the text under it."""
        uri = self.uri(name)
        return [(each["code"], self.under(each["range"], uri)) for each in self.diagnostics(name)]

    def under(self, span, uri=None):
        text = self.text(uri)
        return text[index_of(text, span["start"]) : index_of(text, span["end"])]

    def show(self, location):
        """`file:line:text`."""
        uri, span = location["uri"], location["range"]
        return f"{unquote(uri.split('/')[-1])}:{span['start']['line'] + 1}:{self.under(span, uri)}"

    def hinted(self):
        """The text, with each hint in «»."""
        text = self.text()
        whole = {"start": position_of(text, 0), "end": position_of(text, len(text))}
        edits = [
            {"range": dict.fromkeys(whole, hint["position"]), "newText": f"«{hint['label']}»"}
            for hint in self.ask("inlayHint", range=whole)
        ]
        return edited(text, edits)

    def preview(self, edit):
        """The new text of each file that a workspace edit changes."""
        return {
            unquote(uri.split("/")[-1]): edited(self.text(uri), edits)
            for uri, edits in edit["changes"].items()
        }
