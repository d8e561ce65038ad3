base_model: a/b
? gradient_checkpointing
