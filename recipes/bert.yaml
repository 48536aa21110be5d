# BERT for a laptop: a small masked model with the methods that make it learn in minutes.
# It has 2 layers, 128 wide, unless training.max_minutes and the corpus allow more. The batch size follows.
# So do the epochs and the weight decay, where they are not set.
model:
  model_type: hfp_bert
  positions: rotary
  norm_position: pre
  neighbor_mixing: 2
  zero_init_outputs: true
  initializer_range: 0.05
  dropout: 0.0
  attention_dropout: 0.0
  mask_rate: 0.4
  next_sentence: false
  lm_transform: false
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
