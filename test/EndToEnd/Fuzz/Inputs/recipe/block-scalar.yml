base_model: a/b
micro_batch_size: >-
  8

sequence_len: |
  64
note: |+
  text

