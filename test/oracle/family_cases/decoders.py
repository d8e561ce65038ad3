"""Decoders with attention in every layer."""

from huggingface_cases import BIASED, GROUPED, LM, SEQUENCE, TIED, Families

FAMILIES: Families = {
    "olmo2": ("Olmo2", [LM, "Model", SEQUENCE], GROUPED, [TIED | BIASED | {"head_dim": 32}]),
}
