# GloVe for millions to hundreds of millions of words.
model:
  model_type: hfp_glove
  hidden_size: 100
  window: 15  # punctuation and the pieces of rare words take places in it
  x_max: 10
tokenizer:
  kind: word_first
  min_count: 5
training:
  kernels: true
  # num_train_epochs is 15, and more for a small corpus
  learning_rate: 0.2
