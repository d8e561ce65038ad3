o: &o {_component_: torch.optim.AdamW, a: {b: {c: [1]}}}
t: &t {max_seq_len: 9}
model: {_component_: torchtune.models.llama3_1.llama3_1_8b}
checkpointer: {checkpoint_dir: /nowhere}
optimizer: *o
tokenizer:
  <<: *t
