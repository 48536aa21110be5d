format_version: 3
model:
  model_type: hfp_elmo
  hidden_size: 16
  classifier_dropout: 0.1
  paper_heads: true
  tfidf_features: false
  word_dropout: 0.0
  spelling_features: false
  crf: false
  adversarial_step: 0.0
  span_features: false
  task_encoder: false
  task_encoder_size: 128
  unigram_bias: true
  sampled_softmax: 8192
  num_hidden_layers: 2
  cell_size: 12
  cell_clip: 3
  projection_clip: 3
  skip_connections: true
  dropout: 0.1
  token_input: characters
  max_characters: 50
  character_size: 16
  filters:
  - - 1
    - 4
  - - 3
    - 8
  highway_layers: 2
tokenizer:
  kind: closed
  vocab_size: null
  min_count: 3
  lowercase: false
  split_punctuation: true
  chinese: auto
  segmenter: null
  phrase_threshold: null
  add_words: 0
data:
  max_length: 32
  text_column: null
  encoding: null
  counts_megabytes: 1024
training:
  per_device_train_batch_size: 8
  gradient_accumulation_steps: 1
  num_train_epochs: 10.0
  max_steps: 12
  max_minutes: null
  learning_rate: 0.001
  embedding_learning_rate: null
  head_learning_rate: null
  muon_learning_rate: null
  lr_scheduler_type: linear
  warmup_steps: 0.01
  optim: adamw_torch_fused
  weight_decay: 0.0
  adam_beta1: 0.9
  adam_beta2: 0.999
  adam_epsilon: 1.0e-08
  max_grad_norm: 10.0
  freeze_backbone: false
  fit_head: false
  kernels: false
  bf16: false
  fp16: false
  seed: 42
  threads: 1
  use_cpu: true
