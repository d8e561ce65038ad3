# willfit: device = l4
base_model: small_llama.json
# A sequence's logits are 8,192 x 1,024 floats, or 32 MiB; with gradients, 512 overfill an L4.
micro_batch_size: 512  # too many
sequence_len: 8192
flash_attention: true
