format_version: 3
model:
  task_encoder_size: 4
tokenizer: {}
data:
  task: nli
  glue: null
  max_length: 512
  windows: false
  stride: 128
  max_answer_length: null
  no_answer: null
  well_formed: null
  chinese: null
  units: null
  pair: true
  trained_columns:
    text: premise
    second text: hypothesis
    label: label
  max_train_rows: null
  max_valid_rows: null
  valid_share: 0.1
  folds: null
  text_column: null
  pair_column: null
  label_column: null
  label_separator: null
  label_map: null
  encoding: null
training:
  per_device_train_batch_size: 32
  gradient_accumulation_steps: 1
  num_train_epochs: 3.0
  max_steps: 12
  max_minutes: null
  learning_rate: 0.01
  embedding_learning_rate: null
  head_learning_rate: null
  muon_learning_rate: null
  lr_scheduler_type: linear
  warmup_steps: 0.1
  optim: adamw_torch_fused
  weight_decay: 0.01
  adam_beta1: 0.9
  adam_beta2: 0.999
  adam_epsilon: 1.0e-08
  max_grad_norm: 1.0
  freeze_backbone: false
  fit_head: true
  kernels: false
  bf16: true
  fp16: false
  seed: 42
  threads: 2
  calibrate: true
