# RUN: %python %s %t
# Nothing here is timed. The slow file runs until the budget of steps is spent, and what is checked
# is the order of the messages.
from fake_editor import Editor, has, same

SLOW = """# Wide enough.
const WIDTH = 8
model Net {
  input x: f32[-1, WIDTH]
  total = 0
  for i in range(9000) {
    for j in range(9000) { total += i * j }
  }
  output Linear(WIDTH, 4)(x)
}
"""
editor = Editor()


def leave_waiting(name):
    document = {"textDocument": {"uri": editor.current}}
    editor.send({"id": name, "method": "textDocument/documentSymbol", "params": document})


def next_error():
    message = editor.receive()
    return message["id"], message["error"]["code"]


# Hover, completion and signatures come before the diagnostics, and are of the newest text.
editor.open(SLOW)
editor.replace("# Wide", "const DEPTH = 3\n\n# Wide")
hover = editor.ask_at_once("hover", "Linear(WI‸DTH")
has(hover["contents"]["value"], "const WIDTH = 8", "Wide enough.", "still being analysed")
same(editor.under(hover["range"]), "WIDTH")
completions = editor.ask_at_once("completion", "Linear(‸WIDTH")
has([item["label"] for item in completions["items"]], "DEPTH")
same(completions["isIncomplete"], True)
has(editor.ask_at_once("signatureHelp", "Linear(‸WIDTH")["signatures"][0]["label"], "Linear(")

# A request that waits can be cancelled, and an edit ends those whose positions it moves.
leave_waiting("first")
leave_waiting(2000)
editor.notify("$/cancelRequest", {"id": "unknown"})
editor.notify("$/cancelRequest", {"id": 2000})
same(next_error(), (2000, -32800))
editor.replace("DEPTH = 3", "DEPTH = 4")
same(next_error(), ("first", -32801))
same(editor.published, {})

# Of a burst, only the last edit has diagnostics.
for depth in range(4, 14):
    editor.replace(f"DEPTH = {depth}", f"DEPTH = {depth + 1}")
editor.replace("range(9000) {\n", "range(0) {\n")
editor.receive()
same(editor.published, {editor.current: []})
has(editor.ask("hover", "Lin‸ear")["contents"]["value"], "parameters: 36")

# An edit of an import, or closing the file, ends its analysis too.
editor.open("const ROUNDS = 9000\n", "rounds.wf")
editor.settle()
editor.open('import "rounds.wf"\n' + SLOW.replace("9000", "ROUNDS"), "importer.wf")
editor.ask_at_once("hover", "Lin‸ear")
editor.current = editor.uri("rounds.wf")
editor.replace("9000", "2")
same(editor.problems("importer.wf"), [])
editor.open(SLOW, "closed.wf")
editor.ask_at_once("hover", "Lin‸ear")
leave_waiting("last")
editor.shut("closed.wf")
same(next_error(), ("last", -32801))
same(editor.problems("closed.wf"), [])
same(editor.close(), 0)
