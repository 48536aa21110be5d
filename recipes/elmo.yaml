# ELMo for a laptop: subwords from a table, and plain LSTMs, which torch runs fused.
model:
  model_type: hfp_elmo
  hidden_size: 256
  num_hidden_layers: 2
  dropout: 0.0
  unigram_bias: true
  sampled_softmax: 1024
data:
  max_length: 64
training:
  initial_vectors: word2vec
  per_device_train_batch_size: 16
  learning_rate: 5.0e-3
  embedding_learning_rate: 3.0e-2
  muon_learning_rate: 0.02
  adam_beta2: 0.99
  warmup_steps: 0.02
