"""The encoders that descend from BERT."""

from collections.abc import Iterator

from families import Trial, adapted, config_of
from huggingface_cases import ANSWER, LM, MASKED, SEQUENCE, SMALL, TOKEN, UNTIED, Config, Families

HEADS = [MASKED, "Model", SEQUENCE, TOKEN, ANSWER]
NARROW = {"embedding_size": 32}
UNDROPPED = {"attention_probs_dropout_prob": 0.0}
CHUNKED = {"chunk_size_feed_forward": 24}
DEBERTA_V3: Config = {
    "relative_attention": True,
    "position_buckets": 16,
    "max_relative_positions": -1,
    "pos_att_type": "p2c|c2p",
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
}

FAMILIES: Families = {
    "camembert": ("Camembert", [*HEADS, LM], SMALL, [UNTIED | UNDROPPED]),
    "xlm-roberta": ("XLMRoberta", [*HEADS, LM], SMALL, [UNDROPPED | {"type_vocab_size": 1}]),
    "electra": (
        "Electra",
        [*HEADS, LM, "ForPreTraining"],
        SMALL | NARROW,
        [UNTIED | UNDROPPED | {"embedding_size": 64, "hidden_act": "relu"}],
    ),
    "albert": (
        "Albert",
        [*HEADS, "ForPreTraining"],
        SMALL | NARROW,
        [
            UNTIED | {"num_hidden_layers": 3, "num_hidden_groups": 2, "inner_group_num": 2},
            CHUNKED | {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1},
        ],
    ),
    "distilbert": (
        "DistilBert",
        HEADS,
        {"dim": 64, "hidden_dim": 176, "n_layers": 2, "n_heads": 4, "vocab_size": 120},
        [
            UNTIED | CHUNKED | {"attention_dropout": 0.0, "activation": "relu"},
            {"sinusoidal_pos_embds": True},
        ],
    ),
    "modernbert": (
        "ModernBert",
        HEADS,
        SMALL | {"local_attention": 16},
        [
            UNTIED
            | {"norm_bias": True, "attention_bias": True, "mlp_bias": True, "decoder_bias": False}
            | {"attention_dropout": 0.1, "mlp_dropout": 0.1, "embedding_dropout": 0.1},
            {"local_attention": 128, "sparse_prediction": True, "classifier_bias": True},
            {"architectures": ["ModernBert" + SEQUENCE], "classifier_pooling": "mean"}
            | {"global_attn_every_n_layers": 1, "classifier_dropout": 0.1},
        ],
    ),
    "deberta-v2": (
        "DebertaV2",
        HEADS,
        SMALL | DEBERTA_V3,
        [
            NARROW | {"conv_kernel_size": 3, "conv_act": "gelu", "type_vocab_size": 2},
            {"share_att_key": False, "pos_att_type": ["c2p"], "position_buckets": -1}
            | {"max_relative_positions": 24, "norm_rel_ebd": "none"},
            UNTIED
            | {"relative_attention": False, "position_biased_input": True, "norm_rel_ebd": "none"},
            UNTIED | {"legacy": False, "share_att_key": False},
        ],
    ),
}


def more_cases() -> Iterator[Trial]:
    for kind in FAMILIES:
        # peft cannot both adapt and save DistilBERT's `pre_classifier`.
        targets = ["q_lin", "v_lin"] if kind == "distilbert" else "all-linear"
        arguments = {"target_modules": targets, "task_type": "SEQ_CLS"}
        yield adapted(kind, config_of(FAMILIES, kind, SEQUENCE), arguments)
    for kind in ("electra", "deberta-v2"):
        yield adapted(kind, config_of(FAMILIES, kind), {})
