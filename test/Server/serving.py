# RUN: %python %s %t
from pathlib import Path

from fake_editor import Editor, has, same

# A token takes 16 KiB of cache, so 1 GiB holds 65,536.
TINY = (Path(__file__).parents[1] / "Serve" / "Inputs" / "tiny.wf").read_text()
SCENARIO = """scenario served {
  device = "l4"
  dtype = bf16
  context_length = 1_000_000
  engine = VLLM(version="0.19", kv_cache_memory_bytes=2 ** 30, max_model_len=131072)
}
"""

editor = Editor()
editor.open(TINY + SCENARIO)
same([each["code"] for each in editor.diagnostics()], ["out-of-memory"])
has(editor.ask("hover", "scenario ‸served")["contents"]["value"], "GPU KV cache size: 65,536")
actions = editor.ask("codeAction", "scenario ‸served")
has(actions[0]["title"], "max_model_len=65536")
for text in [editor.preview(action["edit"])["main.wf"] for action in actions]:
    editor.open(text)
    same([each for each in editor.problems() if each[0] != "tight-fit"], [])
same(editor.close(), 0)
