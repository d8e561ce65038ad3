import copy
import threading
import unittest

import torch
import willfit
from torch import nn
from torch.utils.checkpoint import checkpoint
from willfit._import_torch import translate


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.fc = nn.Linear(8, 8)
        self.function = function

    def forward(self, x):
        return self.function(self, self.fc(x))


class Pair(nn.Module):
    def forward(self, left, right, scale=1):
        return torch.cat([left, right["values"]] * scale, 1)


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.cat([x, x], 1)


def shape_of(function, inputs="f32[-1, 8]", **settings):
    return willfit.analyze(Apply(function), inputs, **settings).outputs[0]["shape"]


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))

    def forward(self, x):
        return self.net(x)


# Before anything else is traced, since PyTorch imports a kernel's helpers at its first use.
FIRST_TEXTS = [willfit.analyze(nn.Sequential(Normed(), Normed()), (-1, 2)).source for _ in range(2)]


class Chunked(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.fc = nn.Linear(2, 1000)
        self.function = function

    def forward(self, x):
        return self.function(self.fc, x)


class Inputs(unittest.TestCase):
    def test_forms(self):
        for inputs in ("f32[-1, 8]", "[None, 8]", (-1, 8), torch.zeros(3, 8), {"x": (None, 8)}):
            self.assertEqual(shape_of(lambda _, x: x, inputs), [-1, 8])
        self.assertEqual(shape_of(lambda _, x: x, "f32[n=3, -2, 8]"), ["n", -2, 8])

    def test_several(self):
        left, right = torch.zeros(3, 4), {"values": torch.zeros(3, 5)}
        for inputs in ((left, right, 2), {"right": right, "left": left, "scale": 2}):
            result = willfit.analyze(Pair(), inputs)
            self.assertEqual(result.outputs[0]["shape"], [-1, 18])
            self.assertEqual(result.input_bytes, 3 * 9 * 4)

    def test_bad_types(self):
        for text, message in [
            ("f33[-1, 8]", "not a dtype"),
            ("f32[-1, 0]", "not a size"),
            ("f32[n=1, n=2]", "two sizes"),
            ("f32[-1, 8", "not a type"),
            ("f32[-1, 9]", "in eval mode, batch = 2"),
        ]:
            with self.assertRaisesRegex(willfit.TraceError, message):
                willfit.analyze(nn.Linear(8, 2), text)

    def test_bad_targets(self):
        for target, message in [
            ("torch.nn", "a colon and an expression"),
            ("torch.nn:Linear(", "not a Python expression"),
            ("torch.nn:Absent()", "NameError"),
            ("absent_package:Net()", "No module named"),
            ("absent.py:Net()", "there is no file"),
            ("torch:zeros(3)", "gives a `Tensor`"),
            ("sys:exit(3)", "SystemExit"),
        ]:
            with self.assertRaisesRegex(willfit.TraceError, message):
                translate(target, ["f32[-1, 8]"])


class Modules(unittest.TestCase):
    def test_untouched(self):
        def meddle(module, x):
            module.calls.append(x)
            module.fc.weight.data.zero_()
            module.table += 1
            return module.norm(x) + module.table

        module = Apply(meddle).eval()
        module.norm, module.calls, module.table = nn.BatchNorm1d(8).eval(), [], torch.zeros(8)
        module.lock = threading.Lock()  # which cannot be copied
        before, random = copy.deepcopy(module.state_dict()), torch.get_rng_state()
        result = willfit.analyze(module, "f32[-1, 8]", batch=4, mode="train")
        self.assertEqual(result.buffer_bytes, 3 * 8 * 4 + 8)
        torch.testing.assert_close(module.state_dict(), before)
        self.assertEqual((module.calls, module.table.sum(), module.training), ([], 0, False))
        self.assertTrue(torch.equal(random, torch.get_rng_state()))
        self.assertEqual(module.fc(torch.ones(8)).device.type, "cpu")

    def test_unused_lazy_layer(self):
        module = Apply(lambda self, x: self.used(x))
        module.used, module.unused = nn.LazyBatchNorm1d(), nn.LazyLinear(4)
        # Those of `fc`, and the norm's weight and bias.
        self.assertEqual(willfit.analyze(module, "f32[-1, 8]", batch=2).parameters, 72 + 16)
        self.assertTrue(module.used.has_uninitialized_params())

    def test_lazy_layers(self):
        module = nn.Sequential(nn.LazyLinear(4), nn.ReLU(), nn.LazyLinear(2))
        self.assertEqual(willfit.analyze(module, "f32[-1, 8]").parameters, 9 * 4 + 5 * 2)
        self.assertTrue(module[0].has_uninitialized_params())
        self.assertEqual(module(torch.ones(1, 8)).shape, (1, 2))

    def test_live_settings(self):
        module = nn.Linear(8, 2)
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1, momentum=0.9)
        settings = {"optimizer": optimizer, "loss": nn.MSELoss(), "dtype": torch.bfloat16}
        result = willfit.analyze(module, "f32[-1, 8]", **settings)
        self.assertEqual((result.optimizer_bytes, result.input_bytes), (18 * 2, 10 * 2))

    def test_optimizer_over_some_parameters(self):
        layers = [nn.Linear(100, 100), nn.Linear(100, 2)]
        for module in (nn.Sequential(*layers), layers[1], nn.Sequential(nn.Sequential(*layers))):
            optimizer = torch.optim.AdamW([layers[1].bias])
            result = willfit.analyze(module, "f32[-1, 100]", optimizer=optimizer, runtime="cpu")
            # Two moments of two elements, and the count of steps.
            self.assertEqual(result.optimizer_bytes, (2 * 2 * 4) + 4)

    def test_dtypes_follow_the_model(self):
        module = Apply(lambda _, x: (x.to(torch.float32).to(x.dtype), x.to(torch.float32)))
        outputs = willfit.analyze(module, "f32[-1, 8]", dtype="f16").outputs
        self.assertEqual([each["dtype"] for each in outputs], ["f16", "f32"])

    def test_autocast_block(self):
        def twice(module, x):
            with torch.autocast("cuda", dtype=torch.bfloat16):
                return module.fc(x)

        self.assertEqual(willfit.analyze(Apply(twice), "f32[-1, 8]").outputs[0]["dtype"], "bf16")

    def test_own_checkpoints(self):
        for is_reentrant in (False, True):
            module = Apply(lambda m, x, flag=is_reentrant: checkpoint(m.mlp, x, use_reentrant=flag))
            module.mlp = nn.Sequential(nn.Linear(8, 64), nn.GELU(), nn.Linear(64, 8))
            result = willfit.analyze(module, "f32[-1, 8]", mode="train")
            self.assertEqual(result.settings["checkpoint"], ["mlp"])

    def test_weights_that_hooks_compute(self):
        for wrap in (nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm):
            result = willfit.analyze(wrap(nn.Linear(8, 2)), "f32[-1, 8]", mode="train")
            self.assertEqual((result.parameters, result.buffer_bytes), (18, 10 * 4))
            self.assertEqual(result.diagnostics, [])

    def test_composed_functions(self):
        for function, shape in [
            (lambda _, x: x.tensor_split(indices=(1,), dim=1)[1], [-1, 7]),
            (lambda _, x: torch.tensor_split(x, 3, 1)[2], [-1, 2]),
            (lambda m, x: torch.tensordot(x, m.fc.weight[:3], ([1], [1])), [-1, 3]),
            (lambda _, x: torch.autograd.Variable(x).diff().cuda(), [-1, 7]),
            (lambda _, x: nn.functional.gumbel_softmax(x) * x.mean().item(), [-1, 8]),
        ]:
            result = willfit.analyze(Apply(function), "f32[-1, 8]")
            self.assertEqual((result.outputs[0]["shape"], result.diagnostics), (shape, []))

    def test_placeholders(self):
        for function, name, shape in [
            (lambda _, x: Double.apply(x), "Double", [-1, 16]),
            (lambda _, x: torch.inner(x, x), "inner", [-1, -1]),
        ]:
            with self.assertWarnsRegex(willfit.WillfitWarning, f"`{name}` is not translated"):
                self.assertEqual(shape_of(function, batch=7), shape)
                self.assertFalse(willfit.fits(Apply(function), "f32[-1, 8]", device="t4"))


class Conditions(unittest.TestCase):
    def test_on_data(self):
        def converge(_, x):
            while not x.norm() < 1:
                x = x / 2
            return x

        for function in (
            lambda _, x: x.exp() if x.sum() > 0 else x,
            lambda _, x: x.exp() if x.sum().item() > 0 else x,
            lambda _, x: x[:, : x.argmax().item()],
            lambda _, x: x.unique(),
            lambda _, x: x.exp() if torch.rand(()) < 0.5 else x,
            converge,
        ):
            with self.assertRaisesRegex(willfit.TraceError, "depends on the contents of a tensor"):
                shape_of(function)

    def test_on_what_is_known(self):
        def function(_, x):
            return x[:, :4] if torch.arange(8).sum() == 28 and torch.rand(()) >= 0 else x

        self.assertEqual(shape_of(function), [-1, 4])

    def test_on_sizes(self):
        def function(_, x):
            return x[:, :5] if x.shape[1] > 10 else x

        # A live module is traced at the sizes that are asked about.
        self.assertEqual(shape_of(function, "f32[-1, seq=8, 8]", seq=12), [-1, 5, 8])
        source = willfit.analyze(Apply(function), "f32[-1, seq=8, 8]").source
        self.assertIn("require x.shape[1] <= 10", source.replace("y.", "x."))
        self.assertEqual(shape_of(lambda _, x: x.t() if x.size(0) > 50 else x, batch=64), [8, -1])
        self.assertEqual(shape_of(lambda _, x: x.t() if len(x) > 50 else x, batch=64), [8, -1])
        with self.assertWarnsRegex(willfit.WillfitWarning, "requires batch = 2"):
            shape_of(lambda _, x: x.t() if int(x.size(0)) > 50 else x)

    def test_first_trace(self):
        self.assertEqual(*FIRST_TEXTS)

    def test_chunks(self):
        # A row takes 8 bytes as input, and 4,000 both in its chunk and in the whole.
        budget = (3000 * 4) + (1000 * 8008)
        for function in (
            lambda f, x: torch.cat([f(x[i : i + 256]) for i in range(0, len(x), 256)]),
            lambda f, x: torch.cat([f(x[i : i + 64]) for i in range(0, len(x), 64)]),
            lambda f, x: torch.cat([f(x[k * 9 : k * 9 + 9]) for k in range((len(x) + 8) // 9)]),
            lambda f, x: torch.cat([f(piece) for piece in x.split(64)]),
        ):
            rows = willfit.max_batch(Chunked(function), (-1, 2), runtime="cpu", budget=budget)
            self.assertEqual(rows, 1000)

    def test_chunks_that_do_not_fold(self):
        module = Chunked(lambda f, x: sum(f(x[i : i + 256]).sum() for i in range(0, len(x), 256)))
        with self.assertWarnsRegex(willfit.WillfitWarning, "branches on the batch"):
            self.assertEqual(willfit.max_batch(module, (-1, 2), device="t4"), 256)

    def test_search_within_a_branch(self):
        module = Apply(lambda _, x: x.t() if x.size(0) > 50 else x)
        with self.assertWarnsRegex(willfit.WillfitWarning, "branches on the batch"):
            self.assertEqual(willfit.max_batch(module, "f32[-1, 8]", device="t4"), 50)

    def test_known_contents_at_a_large_batch(self):
        module = Apply(lambda m, x: x.exp() if m.training and torch.ones(len(x)).all() else x)
        result = willfit.analyze(module, "f32[-1, 8]", batch=10_000, mode="train")
        self.assertIn("exp()", result.source)

    def test_fixed_batch(self):
        with self.assertWarnsRegex(willfit.WillfitWarning, "requires batch = 3"):
            self.assertEqual(shape_of(lambda _, x: x + torch.ones(3, 8), torch.ones(3, 8))[1], 8)

    def test_training_that_cannot_be_traced(self):
        module = Apply(lambda m, x: x + None if m.training else x)
        with self.assertWarnsRegex(willfit.WillfitWarning, "training could not be traced"):
            self.assertEqual(willfit.analyze(module, "f32[-1, 8]").parameters, 72)
            with self.assertRaisesRegex(willfit.WillfitError, "training could not be traced"):
                willfit.analyze(module, "f32[-1, 8]", mode="train")


unittest.main()
