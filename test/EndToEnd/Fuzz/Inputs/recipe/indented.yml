  base_model: a/b
  micro_batch_size:
    8
  plugins:
  -
    a
