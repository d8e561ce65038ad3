"""Lightning, and then transformers' Trainer on text of many lengths."""

import sys

import pytorch_lightning as pl
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments


class Tagger(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Embedding(50, 64), torch.nn.Linear(64, 50))

    def forward(self, tokens):
        return {"loss": torch.nn.functional.cross_entropy(self.net(tokens).mT, tokens)}

    def training_step(self, batch, _):
        return self(**batch)["loss"]

    def validation_step(self, batch, _):
        self.log("loss", self(**batch)["loss"])

    def configure_optimizers(self):
        return torch.optim.RMSprop(self.parameters())


def collate(samples):
    return {"tokens": pad_sequence(samples, batch_first=True)}


size = int(sys.argv[1])
texts = [torch.ones(77 if index == 700 else 5 + index % 9, dtype=int) for index in range(900)]
loader = DataLoader(texts, size, collate_fn=collate)
pl.Trainer(max_epochs=500, accelerator="gpu").fit(Tagger(), loader, loader)
options = TrainingArguments("out", per_device_train_batch_size=size, num_train_epochs=500)
Trainer(Tagger(), options, collate, texts).train()
