# Makes the models and the config that the commands name, in the working folder.
python3 "$(dirname "$0")/../../../Hub/Inputs/gguf_models.py" store
cp store/m-Q4_0.gguf m.gguf
mkdir hf
echo '{"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 128, "intermediate_size": 256,
  "num_attention_heads": 2, "vocab_size": 128, "max_position_embeddings": 16384}' > hf/config.json
cat > config.yaml <<END
model: hf
max_model_len: 2K
max-num-seqs: 64
enforce-eager: true
served-model-name: [a, b]
api-key: SECRET
limit-mm-per-prompt:
  image: 2
END
