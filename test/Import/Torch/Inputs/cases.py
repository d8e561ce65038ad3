"""The modules that are held against real runs: `--torch`'s argument, then the `--input`s."""

from pathlib import Path

HERE = Path(__file__).parent
# They are traced at a batch of 2 and the dims' defaults, and measured at these.
SIZES = {"batch": 5, "seq": 40, "side": 96}


def image(side):
    return f"f32[-1,3,{side},{side}]"


TORCHVISION = {
    "resnet18()": "side=64",
    "resnet50()": 96,
    "resnext50_32x4d()": 64,
    "densenet121()": 96,
    "efficientnet_b0()": 96,
    "efficientnet_v2_s()": 64,
    "mobilenet_v2()": 96,
    "mobilenet_v3_small()": 128,
    "mnasnet0_5()": 96,
    "regnet_y_400mf()": 96,
    "googlenet(init_weights=False)": 96,
    "inception_v3(init_weights=False, aux_logits=False)": 107,
    "shufflenet_v2_x0_5()": 128,
    "squeezenet1_1()": 128,
    "swin_t()": "side=64",
    "swin_v2_t()": 64,
    "maxvit.MaxVit((128, 128), 32, 4, [32, 64, 128], [2, 2, 2], 16, 0.2)": 128,
    "convnext_tiny()": 96,
    "VisionTransformer(96, 16, 4, 4, 128, 512)": 96,
    "segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)": "side=64",
    "segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None, aux_loss=True)": 96,
    "segmentation.fcn_resnet50(weights_backbone=None)": 64,
}

TIMM = {
    "'vit_tiny_patch16_224', img_size=128, drop_path_rate=0.1": 128,
    "'deit_tiny_distilled_patch16_224', img_size=96": 96,
    "'mixer_s16_224', img_size=96": 96,
    "'gmlp_ti16_224', img_size=96": 96,
    "'resmlp_12_224', img_size=96": 96,
    "'convnextv2_atto'": 128,
    "'swin_tiny_patch4_window7_224', img_size=64": 64,
    "'tf_efficientnet_lite0'": 97,
    "'ghostnet_100'": 96,
    "'resnest14d'": 64,
    "'res2net50_26w_4s'": 64,
    "'poolformer_s12'": 96,
    "'pvt_v2_b0'": 96,
    "'mobilevit_xxs'": 128,
    "'xcit_nano_12_p16_224'": 96,
    "'cait_xxs24_224', img_size=64": 64,
    "'coat_lite_tiny', img_size=64": 64,
    "'nf_regnet_b0'": 64,
    "'eva02_tiny_patch14_224', img_size=112": 112,
    "'edgenext_xx_small'": 128,
    "'levit_128s'": 224,
    "'dla34'": 64,
    "'convit_tiny'": 224,
}

TEXT = "vocab_size=500, hidden_size=64, num_hidden_layers=3, num_attention_heads=4"
TOKENS = "input_ids=i64[-1,seq=16]"
TRANSFORMERS = {
    f"LlamaForCausalLM(LlamaConfig({TEXT}, intermediate_size=160, num_key_value_heads=2))": [
        TOKENS,
        "labels=i64[-1,seq]",
    ],
    f"Qwen3ForCausalLM(Qwen3Config({TEXT}, intermediate_size=160, num_key_value_heads=2, "
    "tie_word_embeddings=True, use_cache=False))": [TOKENS, "labels=i64[-1,seq]"],
    f"GPT2LMHeadModel(GPT2Config({TEXT}))": [TOKENS, "labels=i64[-1,seq]"],
    f"BertForMaskedLM(BertConfig({TEXT}, intermediate_size=160))": [
        TOKENS,
        "attention_mask=i64[-1,seq]",
        "labels=i64[-1,seq]",
    ],
    "T5ForConditionalGeneration(T5Config(vocab_size=500, d_model=64, d_kv=16, d_ff=128, "
    "num_layers=2, num_heads=4, decoder_start_token_id=0))": [TOKENS, "labels=i64[-1,24]"],
}

HANDWRITTEN = {
    "Gpt()": ["i64[-1,seq=16]"],
    "UNet()": [image("side=32")],
    "Lifetimes()": ["f32[-1,256]"],
    "Shared()": ["f32[-1,seq=16,32]"],
    "Frozen()": [image(32)],
    "Recurrent()": ["f32[-1,seq=16,24]"],
    "Seq2Seq()": ["src=f32[-1,seq=16,32]", "tgt=f32[-1,12,32]"],
    "SideEffects()": ["f32[-1,64]"],
    "LostSizes()": ["f32[-1,seq=16,32]"],
    "Caching()": ["f32[-1,32]"],
    "Storing()": ["f32[-1,seq=16,32]"],
}

OPERATORS = {
    "Spectral()": "f32[-1,1024]",
    "Warped()": image(8),
    "Pooled()": "f32[-1,40,12]",
    "Transcriber()": "f32[-1,12,12]",
    "Tagger()": "i64[-1,seq=16]",
    "Lazy()": image(8),
}

CASES = {
    **{f"operators.py:{name}": [input_type] for name, input_type in OPERATORS.items()},
    **{f"models.py:{name}": inputs for name, inputs in HANDWRITTEN.items()},
    **{f"torchvision.models:{name}": [image(side)] for name, side in TORCHVISION.items()},
    **{f"timm:create_model({name})": [image(side)] for name, side in TIMM.items()},
    **{f"transformers:{name}": inputs for name, inputs in TRANSFORMERS.items()},
}
