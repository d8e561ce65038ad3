# RUN: %python %s %t
from fake_editor import Editor, has, same

editor = Editor()
editor.open("""const WIDTH = 4 * 4
# Widens its input.
model Block(ratio=2) {
  input x
  output x |> Linear(WIDTH, ratio * WIDTH) |> tanh
}
model Net {
  input x: f32[-1, 8]
  layer fc = Linear(8, WIDTH)
  hidden = fc(x)
  output Block()(hidden).flatten(1)
}
scenario train {
  batch = 10
  runtime = cpu
  optimizer = SGD()
}
""")


def hover(cursor):
    return editor.ask("hover", cursor)["contents"]["value"]


# 8 * 16 + 16 parameters; the weight's gradient needs the input, which costs nothing more.
has(hover("layer f‸c"), "layer fc = Linear(8, WIDTH)", "parameters: 144 (576 B)", "**train**")
has(hover("= f‸c(x)"), "`f32[-1, 8]` → `f32[-1, 16]`", "parameters: 144")
# 16 * 32 + 32 parameters, and it keeps its input of 10 * 16 floats.
has(
    hover("|> Lin‸ear"),
    "Linear(in_features=_, out_features",
    "shape: `f32[-1, 32]`",
    "parameters: 544",
    "(640 bytes)",
)
# tanh keeps its result of 10 * 32 floats, and the block keeps both.
has(hover("ta‸nh"), "tanh(input", "kept for backward", "(1,280 bytes)")
has(hover("model Bl‸ock"), "model Block(ratio=2)", "Widens its input.", "544", "(1,920 bytes)")
has(hover("output Bl‸ock"), "shape: `f32[-1, 32]`", "parameters: 544")
has(hover("model N‸et"), "parameters: 688")
has(hover("‸hidden ="), "shape: `f32[-1, 16]`")
has(hover("input ‸x\n"), "shape: `f32[-1, 16]`")
has(hover("Linear(WI‸DTH"), "const WIDTH = 4 * 4", "value: `16`")
has(hover("ra‸tio *"), "a hyperparameter of `Block`", "value: `2`")
has(hover(".flat‸ten"), "flatten(input", "shape: `f32[-1, 32]`")
has(hover("run‸time"), "cuda|cpu|graph")
has(hover("SG‸D"), "momentum")
has(hover("scenario tr‸ain"), "a training step at batch 10", "peak: ")
same(editor.under(editor.ask("hover", "|> Lin‸ear")["range"]), "Linear")
same(editor.ask("hover", "# Wid‸ens"), None)

editor.replace("  output Block", "  broken = (\n  output Block")
has(hover("layer f‸c"), "parameters: at least 144")
# A layer's line stands for its part in every block, though only two of them are evaluated.
editor.open("""model Block {
  input x
  layer inner = Linear(8, 8)
  output inner(x)
}
model Net {
  input x: f32[-1, 8]
  output x |> Sequential([Block() for i in range(5)])
}
""")
has(hover("layer in‸ner"), "5 layers", f"parameters: {5 * (8 * 8 + 8)} ")

same(editor.close(), 0)
