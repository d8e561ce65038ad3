import unittest

import torch
import willfit
from torch import nn

INPUT = "f32[-1, 4, 18, 18]"
# The weights, an input and a feature map, which `Flatten` copies only if it is channels-last.
FEATURES = 8 * 16 * 16 * 4
PLAIN = 8 * 4 * 3 * 3 * 4 + 4 * 18 * 18 * 4 + FEATURES


def make(kernel=3):
    return nn.Sequential(nn.Conv2d(4, 8, kernel, bias=False), nn.Flatten())


def peak(module, inputs=INPUT, **settings):
    return willfit.analyze(module, inputs, runtime="cpu", batch=1, **settings).peak_bytes


class Formats(unittest.TestCase):
    def test_keyword(self):
        self.assertEqual(peak(make(), memory_format=torch.contiguous_format), PLAIN)
        self.assertEqual(peak(make(), memory_format=torch.channels_last), PLAIN + FEATURES)
        self.assertEqual(peak(make(), memory_format="channels_last"), PLAIN + FEATURES)

    def test_live_weights(self):
        self.assertEqual(peak(make()), PLAIN)
        self.assertEqual(peak(make().to(memory_format=torch.channels_last)), PLAIN + FEATURES)

    def test_filters_of_one_pixel(self):
        result = willfit.analyze(make(1).to(memory_format=torch.channels_last), INPUT)
        self.assertEqual(result.settings["memory_format"], "channels_last")

    def test_live_input(self):
        image = torch.empty(1, 4, 18, 18, memory_format=torch.channels_last)
        self.assertEqual(peak(make(), image), PLAIN + FEATURES)

    def test_volumes_warn(self):
        module = nn.Conv3d(2, 2, 3).to(memory_format=torch.channels_last_3d)
        with self.assertWarnsRegex(willfit.WillfitWarning, "channels_last_3d"):
            peak(module, "f32[-1, 2, 4, 4, 4]")


unittest.main()
