format_version: 1
model:
  model_type: hfp_glove
  hidden_size: 16
  classifier_dropout: 0.1
  task_encoder: true
  task_encoder_size: 128
  window: 15
  x_max: 10
  alpha: 0.75
tokenizer:
  kind: word_first
  vocab_size: null
  min_count: 5
  lowercase: true
  split_punctuation: true
  chinese: auto
  segmenter: null
  add_words: 0
data:
  max_length: 32
  text_column: null
  encoding: null
  counts_megabytes: 1024
training:
  per_device_train_batch_size: 8
  gradient_accumulation_steps: 1
  num_train_epochs: 15.0
  max_steps: 12
  max_minutes: null
  learning_rate: 0.2
  embedding_learning_rate: null
  muon_learning_rate: null
  lr_scheduler_type: linear
  warmup_steps: 0
  optim: adamw_torch_fused
  weight_decay: 0.0
  adam_beta1: 0.9
  adam_beta2: 0.999
  adam_epsilon: 1.0e-08
  max_grad_norm: 1.0
  freeze_backbone: false
  kernels: true
  bf16: false
  seed: 42
  threads: 1
  use_cpu: true
