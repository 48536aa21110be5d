# `bert` in the form of ModernBERT, as which `export --format transformers` saves it. It learns more slowly.
model:
  model_type: hfp_bert
  positions: rotary
  norm_position: pre
  gated_feed_forward: true
  first_attention_norm: false
  type_vocab_size: 0
  zero_init_outputs: true
  initializer_range: 0.05
  dropout: 0.0
  attention_dropout: 0.0
  mask_rate: 0.4
  next_sentence: false
  pair_matching: true
  mean_pooling: true
  unigram_bias: true
  sampled_softmax: 1024
data:
  max_length: 128
training:
  initial_vectors: word2vec
  learning_rate: 0.01
  embedding_learning_rate: 0.03
  muon_learning_rate: 0.03
  adam_beta1: 0.8
  warmup_steps: 0.03
