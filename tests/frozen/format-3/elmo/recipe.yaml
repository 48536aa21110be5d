format_version: 3
model:
  model_type: hfp_elmo
  hidden_size: 16
  classifier_dropout: 0.1
  paper_heads: false
  tfidf_features: false
  word_dropout: 0.0
  spelling_features: false
  crf: false
  adversarial_step: 0.0
  span_features: false
  task_encoder: false
  task_encoder_size: 128
  unigram_bias: true
  sampled_softmax: 1024
  num_hidden_layers: 2
  cell_size: null
  cell_clip: null
  projection_clip: null
  skip_connections: true
  dropout: 0.0
  token_input: table
  max_characters: 50
  character_size: 16
  filters:
  - - 1
    - 32
  - - 2
    - 32
  - - 3
    - 64
  - - 4
    - 128
  - - 5
    - 256
  - - 6
    - 512
  - - 7
    - 1024
  highway_layers: 2
tokenizer:
  kind: subword
  vocab_size: null
  min_count: null
  lowercase: true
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
  num_train_epochs: 3.0
  max_steps: 12
  max_minutes: null
  learning_rate: 0.005
  embedding_learning_rate: 0.03
  head_learning_rate: null
  muon_learning_rate: 0.02
  lr_scheduler_type: linear
  warmup_steps: 0.02
  optim: adamw_torch_fused
  weight_decay: 0.0
  adam_beta1: 0.9
  adam_beta2: 0.99
  adam_epsilon: 1.0e-08
  max_grad_norm: 1.0
  freeze_backbone: false
  fit_head: false
  kernels: false
  bf16: false
  fp16: false
  seed: 42
  threads: 1
  initial_vectors: word2vec
  use_cpu: true
