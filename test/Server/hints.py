# RUN: %python %s %t
import re

from fake_editor import Editor, has, same

editor = Editor()


def check(hinted):
    editor.open(re.sub("«.*?»", "", hinted))
    same(editor.hinted(), hinted)


check("""model Block(width) {
  input x«: f32[-1, 8, 15, 15] and 1 more»
  output Conv2d(_, width, 1)(x)«: f32[-1, 16, 15, 15] and 1 more»
}
dim seq = 7
const WIDTH = 4
model Unused {
  input x
  output relu(x)
}
model Net(n) {
  input x: f32[-1, 3, 32, 32]
  param scale: [WIDTH, seq]«: f32[4, seq]»
  x = x |> Conv2d(3, 8, 3)«: f32[-1, 8, 30, 30]»
        |> MaxPool2d(2)«: f32[-1, 8, 15, 15]»
  x = Block(16)(x)«: f32[-1, 16, 15, 15]»
  x = Block(2)(x)«: f32[-1, 2, 15, 15]»
  layer head = Sequential(Flatten()«: f32[-1, 450]», Linear(_, 4)«: f32[-1, 4]»)
  count = 2
  a, b = head(x).chunk(count, 1)«: (f32[-1, 2], f32[-1, 2])»
  y = (a if count > 1 else x)«: f32[-1, 2]»
  y = y * 2«: f32[-1, 2]»
  y += b«: f32[-1, 2]»
  output (y |> relu«: f32[-1, 2]») + scale.sum()«: f32[-1, 2]»
}
""")

# The weights, the input and the output are 1 MiB each.
NET = """model Net {
  input x: f32[-1, 512]
  output Linear(512, 512, bias=False)(x)«: f32[-1, 512]»
}
scenario plain«peak 3.00 MiB» { batch = 512; runtime = cpu }
scenario roomy«peak 3.00 MiB, fits in 4.00 MiB» { batch = 512; runtime = cpu; budget = 4MiB }
scenario tight«peak 3.00 MiB, does not fit in 2.00 MiB» {
  batch = 512; runtime = cpu; budget = 2MiB
}
"""
check(NET)
editor.replace("batch = 512; runtime = cpu }", 'device = "t4" }')
has(editor.hinted(), "fits in t4»")

# A scenario keeps its figures while the error is in something that it does not use.
check(NET + "model Other {\n  input x\n  y = relu(\n}\n")

# The weight, its gradient and the input are 32 bytes each, and the loss and its seed 4 each.
check("""step Train«peak 104 B» {
  layer net = Linear(8, 1, bias=False)
  for _ in steps() {
    net.zero_grad()
    x = randn(batch, 8)«: f32[-1, 8]»
    net(x).backward()
  }
}
""")

# Lines before and after a broken one, in a model that is not closed.
check("""model Net {
  input x: f32[-1, 8]
  a = Linear(8, 4)(x)«: f32[-1, 4]»
  b = a |> Linear(4, 2
  c = relu(b)
  d = cat([a, x], 1)«: f32[-1, 12]»
""")

first_line = {"start": {"line": 2, "character": 0}, "end": {"line": 3, "character": 0}}
same([hint["label"] for hint in editor.ask("inlayHint", range=first_line)], [": f32[-1, 4]"])
same(editor.close(), 0)
