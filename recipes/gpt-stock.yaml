# `gpt` in the form of GPT-NeoX, as which `export --format transformers` saves it.
model:
  model_type: hfp_gpt
  positions: rotary
  norm_position: pre
  activation: gelu
  zero_init_outputs: true
  initializer_range: 0.05
  tie_word_embeddings: false
  dropout: 0.0
  attention_dropout: 0.0
  pair_matching: true
  mean_pooling: true
  unigram_bias: true
  sampled_softmax: 1024
data:
  max_length: 128
training:
  initial_vectors: word2vec
  learning_rate: 0.005
  embedding_learning_rate: 0.03
  muon_learning_rate: 0.03
  adam_beta1: 0.8
  warmup_steps: 0.03
