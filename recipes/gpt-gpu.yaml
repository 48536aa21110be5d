# GPT-2 small's size with the methods of `gpt`, for one day on one GPU and some billions of words.
model:
  model_type: hfp_gpt
  hidden_size: 768
  num_hidden_layers: 12
  max_position_embeddings: 1024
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
  pair_matching: true
  mean_pooling: true
  output_bias: true
  unigram_bias: true
tokenizer:
  vocab_size: 32768
  lowercase: false
data:
  max_length: 1024
training:
  per_device_train_batch_size: 16
  gradient_accumulation_steps: 4
  max_minutes: 1440
  num_train_epochs: 4  # ends the run early on a corpus that a day would learn by heart
  learning_rate: 1.0e-3
  embedding_learning_rate: 0.01
  muon_learning_rate: 0.005
  weight_decay: 0.02
  adam_beta2: 0.99
  warmup_steps: 0.02
