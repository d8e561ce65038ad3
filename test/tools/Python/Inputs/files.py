import os
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import willfit

WIDE = "dim seq = 4\nmodel Wide { input x: f32[-1, seq, 1024]; output Linear(1024, 1024)(x) }\n"
WEIGHT_BYTES = 4 * 1025 * 1024


class Files(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.path = Path(folder.name) / "wide.wf"
        self.path.write_text(WIDE)

    def test_figures(self):
        result = willfit.analyze(self.path, batch=3, seq=10, runtime="cpu")
        self.assertEqual(result.peak_bytes, WEIGHT_BYTES + 2 * 3 * 10 * 4096)
        self.assertEqual(result.layers[0].output_shapes, [[-1, "seq", 1024]])
        self.assertIsNone(result.verdict)
        self.assertRegex(str(result), r"linear +Linear")
        self.assertNotIn("torch", sys.modules)

    def test_each_key_is_an_attribute(self):
        for model, settings in (
            (self.path, {"mode": "train", "loss": "MSELoss", "compile": True, "device": "t4"}),
            ("zoo:gpt2", {"mode": "generate", "seq": 8}),
            ("zoo:gpt2", {"mode": "serve", "device": "t4"}),
        ):
            result = willfit.analyze(model, **settings)
            self.assertEqual([key for key in result.json if not hasattr(result, key)], [])

    def test_settings(self):
        result = willfit.analyze(
            self.path,
            optimizer="SGD(momentum=0.9)",
            loss="MSELoss",
            freeze=["*.bias"],
            ema=True,
            dtype="bf16",
            dims={"seq": 2},
        )
        self.assertEqual(result.optimizer_bytes, 2 * 1024 * 1024)
        self.assertEqual(result.ema_bytes, WEIGHT_BYTES // 2)

    def test_values_of_settings(self):
        settings = willfit.analyze(
            self.path, parallel=["DDP(2)", "FSDP(2)"], quantize="None", ema=False, budget=2.5e9
        ).settings
        self.assertEqual(settings["parallel"], "[DDP(2), FSDP(2)]")
        self.assertIsNone(settings["quantize"])
        self.assertIs(settings["ema"], False)
        self.assertEqual(settings["budget"], 2_500_000_000)
        settings = willfit.analyze("zoo:gpt2", mode="generate", cache_dtype="f16", seq=8).settings
        self.assertEqual(settings["cache_dtype"], "f16")

    def test_fitting(self):
        # Each item of the batch takes an input and an output of 4 * 4096 bytes.
        settings = {"runtime": "cpu", "budget": WEIGHT_BYTES + 100 * 2 * 4 * 4096}
        self.assertEqual(willfit.max_batch(self.path, safe=False, **settings), 100)
        largest = willfit.max_batch(self.path, **settings)
        self.assertTrue(willfit.fits(self.path, batch=largest, **settings))
        self.assertFalse(willfit.fits(self.path, batch=largest + 1, **settings))
        self.assertEqual(willfit.analyze(self.path, batch=101, **settings).verdict, "no")
        self.assertEqual(willfit.max_batch(self.path, runtime="cpu", budget="1MiB"), 0)

    def test_errors(self):
        for ask in (willfit.fits, willfit.max_batch):
            with self.assertRaisesRegex(willfit.WillfitError, "give `device=` or `budget=`"):
                ask(self.path)
        with self.assertRaisesRegex(willfit.WillfitError, "absent.wf"):
            willfit.analyze("absent.wf")
        with self.assertRaisesRegex(TypeError, "`devise` is not a setting"):
            willfit.analyze(self.path, devise="t4")
        with self.assertRaisesRegex(willfit.WillfitError, "bacth"):
            willfit.analyze(self.path, bacth=2)
        with self.assertRaisesRegex(TypeError, "not a `int`"):
            willfit.analyze(3)
        missing = mock.patch.dict(os.environ, WILLFIT=str(self.path.parent / "absent"))
        with missing, self.assertRaisesRegex(willfit.WillfitError, "cannot run"):
            willfit.analyze(self.path)
        self.path.write_text(WIDE.replace("Linear(1024", "Linear(7"))
        with self.assertRaises(willfit.WillfitError) as raised:
            willfit.analyze(self.path)
        self.assertEqual([each.code for each in raised.exception.diagnostics], ["shape-mismatch"])

    def test_a_step(self):
        self.path.write_text(
            "step Train { layer net = Linear(1024, 1024); optimizer = SGD(net, momentum=0.9)\n"
            "for _ in steps() { net(randn(batch, 1024)).sum().backward(); optimizer.step() } }"
        )
        self.assertEqual(willfit.analyze(self.path).optimizer_bytes, WEIGHT_BYTES)
        largest = willfit.max_batch(self.path, device="t4")
        self.assertTrue(willfit.fits(self.path, device="t4", batch=largest))
        self.assertFalse(willfit.fits(self.path, device="t4", batch=4 * largest))


unittest.main()
