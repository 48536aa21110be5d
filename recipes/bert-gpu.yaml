# BERT-base's size with the methods of `bert`, for one day on one GPU and some billions of words.
model:
  model_type: hfp_bert
  hidden_size: 768
  num_hidden_layers: 12
  positions: rotary
  norm_position: pre
  activation: relu_squared
  normalize_queries_and_keys: true
  neighbor_mixing: 2
  linear_bias: false
  zero_init_outputs: true
  tie_word_embeddings: false
  dropout: 0.0
  attention_dropout: 0.0
  mask_rate: 0.3
  next_sentence: false
  lm_transform: false
  pair_matching: true
  mean_pooling: true
  unigram_bias: true
tokenizer:
  vocab_size: 32768
data:
  max_length: 128
training:
  per_device_train_batch_size: 128
  gradient_accumulation_steps: 4
  max_minutes: 1440
  num_train_epochs: 40  # ends the run early on a corpus that a day would learn by heart
  learning_rate: 1.0e-3
  embedding_learning_rate: 0.01
  muon_learning_rate: 0.005
  weight_decay: 0.02
  adam_beta2: 0.99
  warmup_steps: 0.02
