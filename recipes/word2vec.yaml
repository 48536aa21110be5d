# Skip-gram with negative sampling, at gensim's default settings but for the epochs.
model:
  model_type: hfp_word2vec
  architecture: skipgram  # or cbow
  objective: negative_sampling  # or hierarchical_softmax
  hidden_size: 100
  window: 5
  negatives: 5
  subsample: 1.0e-3
tokenizer:
  kind: word_first
  min_count: 5
data:
  max_length: 1024  # the text is shuffled in blocks this long
training:
  kernels: true
  per_device_train_batch_size: 256
  # num_train_epochs is 5, and more for a small corpus
  # learning_rate is 0.025, but 0.05 for cbow with negative sampling
