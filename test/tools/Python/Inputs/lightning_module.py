import lightning
import torch
import willfit


class Classifier(lightning.LightningModule):
    def __init__(self, width=8):
        super().__init__()
        self.save_hyperparameters()
        self.fc = torch.nn.Linear(width, 3)
        self.example_input_array = {"x": torch.zeros(4, width), "shift": torch.zeros(4, 3)}

    def forward(self, x, shift):
        return self.fc(x.to(self.device, self.dtype)) + shift


result = willfit.analyze(Classifier(), runtime="cpu")
assert result.settings["batch"] == 4
# The weights, the two inputs, the layer's result and the sum.
assert result.peak_bytes == 4 * (8 * 3 + 3) + 4 * 4 * (8 + 3) + 2 * 4 * 4 * 3
