# RUN: %python %s %t
from fake_editor import Editor, edited, has, same

editor = Editor()
HEAD = """dim seq = 8
# A block.
model Block(wïdth, ratio=4) {
  input x
  input mask = None
  layer inner = Linear(wïdth, wïdth)
  output inner(x)
}
"""


def in_model(line):
    return f"model Net {{\n  input image: f32[-1, 8]\n  layer block = Block(8)\n  {line}\n}}\n"


def in_scenario(line):
    return f"scenario s {{\n  batch = 2\n  {line}\n}}\n"


def ask(method, text):
    editor.open(HEAD + text.replace("‸", ""))
    return editor.ask(method, HEAD + text)


def offered(text):
    return [item["label"] for item in ask("completion", text)["items"]]


def accepted(text, label):
    [item] = [each for each in ask("completion", text)["items"] if each["label"] == label]
    return edited(editor.text(), [item["textEdit"]]).removeprefix(HEAD)


same(offered("‸"), ["const", "dim", "import", "model", "scenario", "step"])
IN_STEP = "step Train {{\n  layer net = Block(8)\n  optimizer = Adam(net)\n  {}\n}}\n"
has(offered(IN_STEP.format("‸")), "layer", "steps", "grad", "optimizer")
assert "output" not in offered(IN_STEP.format("‸"))
has(offered(IN_STEP.format("optimizer.‸")), "step", "zero_grad", "backward")
has(offered(IN_STEP.format("net.‸")), "zero_grad", "parameters", "inner")
assert "backward" not in offered(in_model("y = image.‸"))
has(offered("import zoo.‸"), "resnet", "llama")
has(offered(in_model("‸")), "layer", "output", "image")
has(offered(in_model("y = image |> Con‸")), "Conv2d", "Block", "block", "relu", "seq")
same(accepted(in_model("y = image |> Con‸"), "Conv2d"), in_model("y = image |> Conv2d"))
has(offered(in_model("y = nn.‸")), "Conv2d")
assert "Conv2d" not in offered(in_model("y = F.‸"))
has(offered(in_model("y = image.‸")), "view", "shape")
has(offered(in_model("y = block.‸")), "inner", "eval")
has(offered(in_model("input z: ‸")), "bf16", "i64")
same(offered(in_model("# Con‸")), [])
same(offered(in_model("y = 1.‸")), [])

arguments = offered(in_model("y = Conv2d(3, 8, bias=False, ‸"))
has(arguments, "kernel_size=", "stride=", "image")
assert not {"in_channels=", "out_channels=", "bias="} & set(arguments)
same(offered(in_model("y = Block(‸"))[:2], ["ratio=", "wïdth="])
same(offered(in_model("y = block(image, ‸)"))[0], "mask=")
has(offered(in_model('y = Conv2d(3, 8, 1, padding_mode="‸")')), "zeros", "reflect")

same(offered(in_scenario('device = "t4"‸')), [])

settings = offered(in_scenario("‸"))
has(settings, "optimizer", "device", "seq")
assert not {"batch", "Linear"} & set(settings)
same(accepted(in_scenario("dev‸"), "device"), in_scenario("device = "))
same(offered(in_scenario("mode = ‸")), ["generate", "infer", "serve", "train"])
same(offered(in_scenario("model = ‸")), ["Block"])
has(offered(in_scenario("optimizer = ‸")), "AdamW", "SGD")
has(offered(in_scenario("optimizer = SGD(‸")), "momentum=")
has(offered(in_scenario("loss = ‸")), "CrossEntropyLoss")
has(offered(in_scenario("checkpoint = [‸")), "Block", "blocks")
for typed in ("device = ‸", 'device = "a100-‸"', "device = a1‸"):
    same(accepted(in_scenario(typed), "a100-80gb"), in_scenario('device = "a100-80gb"'))


def active(line):
    help = ask("signatureHelp", in_model(line))
    [signature] = help["signatures"]
    start, end = signature["parameters"][help["activeParameter"]]["label"]
    return signature["label"].split("(")[0], signature["label"][start:end]


same(active("y = Conv2d(‸"), ("Conv2d", "in_channels=_"))
same(active("y = nn.Conv2d(3, max(1, 2), (3, ‸"), ("Conv2d", "kernel_size"))
same(active("y = Conv2d(3,  # a (comment\n    stride=‸"), ("Conv2d", "stride=1"))
same(active("y = Block(8, ‸)"), ("Block", "ratio=4"))
same(active("y = Block(8)(image, ‸)"), ("Block", "mask = None"))
same(active("y = block(‸"), ("Block", "x"))
same(active("y = image |> Block(‸"), ("Block", "wïdth"))
same(active("y = image |> flatten(‸"), ("flatten", "start_dim=0"))
same(active("y = image.flatten(1, ‸"), ("flatten", "end_dim=-1"))
same(ask("signatureHelp", in_model("y = relu(image) ‸")), None)
same(editor.close(), 0)
