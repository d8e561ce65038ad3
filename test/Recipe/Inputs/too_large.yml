# willfit: device = t4
base_model: small_llama.json
# One sequence's logits are 8,192 x 1,024 floats, or 32 MiB, so 512 of them fill more than a T4.
micro_batch_size: 512  # too many
sequence_len: 8192
flash_attention: true
