"""The Python API on a served model. ../answers.test has the arithmetic."""

import sys

import willfit

model = sys.argv[1]
engine = 'VLLM(version="0.19", kv_cache_memory_bytes=2 ** 30, max_model_len=4096)'
settings = {"engine": engine, "device": "l4", "dtype": "bf16", "context_length": 10**6}
serving = willfit.analyze(model, **settings).serving
assert (serving.kv_cache_tokens, serving.max_concurrency, serving.refusal) == (65536, 16, None)
assert serving.command[:2] == ["vllm", "serve"]
assert willfit.max_batch(model, **settings) == 15
assert willfit.serving_limits(model, **settings) == {"seq": 65536, "batch": 15, "gpus": 1}
assert willfit.fits(model, batch=15, **settings)
assert not willfit.fits(model, batch=17, **settings)
assert willfit.analyze(model).serving is None
