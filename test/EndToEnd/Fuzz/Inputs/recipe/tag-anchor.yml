base_model: a/b
micro_batch_size: !!int &b 8
x: *b
