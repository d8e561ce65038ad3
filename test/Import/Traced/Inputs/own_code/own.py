"""A model that comes with its own code."""

from pathlib import Path

from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

Path("ran").touch()


class OwnConfig(PreTrainedConfig):
    model_type = "unheard_of"


class OwnForCausalLM(PreTrainedModel):
    config_class = OwnConfig

    def __init__(self, config):
        super().__init__(config)
        self.embed = nn.Embedding(100, config.width)
        self.post_init()

    def forward(self, input_ids):
        return self.embed(input_ids)
