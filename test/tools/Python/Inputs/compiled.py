import re
import unittest

import torch
import willfit
from torch import nn
from torch._dynamo import graph_break
from torch.utils.checkpoint import checkpoint

INPUT = "f32[-1, 8]"


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.fc = nn.Linear(8, 8)
        self.function = function

    def forward(self, x):
        return self.function(self, self.fc(x)).cos()


def breaking(_, x):
    y = x.exp()
    graph_break()
    return y.log()


def asking(_, x):
    return x.tanh() if torch.compiler.is_compiling() else x * x.max().item()


def chunked(_, x):
    return torch.cat([torch.compile(torch.exp)(each).log() for each in x.split(4)])


def marks(result):
    """The marks of the text, and the operators that they stand between."""
    words = r"compiled\(\w*\)|graph_break|\b(?:exp|log|cos|tanh|max|nonzero)\b"
    return " ".join(re.findall(words, result.source.partition("model")[2]))


def setting(result):
    return result.json["settings"].get("compile", False)


class Compiled(unittest.TestCase):
    def test_wrapper_turns_it_on(self):
        model = torch.compile(Apply(asking), mode="max-autotune")
        result = willfit.analyze(model, INPUT)
        self.assertIn("max-autotune", setting(result))
        self.assertEqual(marks(result), "tanh cos max")
        result = willfit.analyze(model, INPUT, compile=False)
        self.assertIs(setting(result), False)
        self.assertEqual(marks(result), "max cos")

    def test_children(self):
        model = nn.Sequential(torch.compile(Apply(asking)), nn.ReLU(), Apply(asking))
        model[2].compile()
        result = willfit.analyze(model, INPUT)
        self.assertIs(setting(result), True)
        self.assertEqual(marks(result), "tanh cos compiled() compiled()")
        self.assertNotIn("_orig_mod", result.source)
        self.assertIs(torch.compiler.is_compiling(), False)

    def test_plain_module_keeps_its_breaks_for_the_setting(self):
        result = willfit.analyze(Apply(breaking), INPUT)
        self.assertIs(setting(result), False)
        self.assertEqual(marks(result), "graph_break exp graph_break log graph_break cos")

    def test_code_that_asks(self):
        self.assertEqual(marks(willfit.analyze(Apply(asking), INPUT)), "max cos")
        self.assertEqual(marks(willfit.analyze(Apply(asking), INPUT, compile=True)), "tanh cos")

    def test_disabled_function(self):
        function = torch.compiler.disable(lambda _, x: x.exp())
        result = willfit.analyze(torch.compile(Apply(function)), INPUT)
        self.assertEqual(marks(result), "compiled(False) exp graph_break cos")

    def test_checkpoint_with_a_break_is_eager(self):
        model = Apply(lambda m, x: checkpoint(breaking, m, x, use_reentrant=False))
        result = willfit.analyze(torch.compile(model), INPUT)
        self.assertEqual(marks(result), "compiled(False) exp log graph_break cos")

    def test_fullgraph_captures_scalars(self):
        model = torch.compile(Apply(lambda _, x: x * x.max().item()), fullgraph=True)
        self.assertEqual(marks(willfit.analyze(model, INPUT)), "max cos")
        with self.assertRaisesRegex(willfit.WillfitError, "fullgraph"):
            willfit.analyze(torch.compile(Apply(breaking), fullgraph=True), INPUT)

    def test_loop_over_chunks_stays_a_loop(self):
        result = willfit.analyze(Apply(chunked), INPUT, batch=16)
        self.assertEqual(marks(result), "compiled() exp log cos")


unittest.main()
