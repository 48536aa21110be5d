# Mikolov et al. (2013): skip-gram, 300 wide, 15 negatives, subsampling at 1e-5.
model:
  model_type: hfp_word2vec
  paper_heads: true
  architecture: skipgram
  objective: negative_sampling
  hidden_size: 300
  window: 5
  negatives: 15
  negative_power: 0.75
  subsample: 1.0e-5  # meant for a billion words; it leaves little of a small corpus
tokenizer:
  kind: word_first
  min_count: 5
  lowercase: false
data:
  max_length: 1024
training:
  kernels: true
  per_device_train_batch_size: 256
  num_train_epochs: 3
  learning_rate: 0.025
