# NNLM for a laptop: a feed-forward language model over the last four subwords.
model:
  model_type: hfp_nnlm
  order: 5
  hidden_size: 96
  intermediate_size: 192
  unigram_bias: true
  sampled_softmax: 1024
data:
  max_length: 64
training:
  initial_vectors: word2vec
  per_device_train_batch_size: 32
  learning_rate: 4.0e-3
  embedding_learning_rate: 1.0e-2
  weight_decay: 0.02
  warmup_steps: 0.02
