format_version: 3
model:
  model_type: hfp_bert
  mask_rate: 0.4
  mask_whole_words: false
  sampled_softmax: 1024
  dropout: 0.0
  attention_dropout: 0.0
tokenizer:
  add_words: 0
data:
  max_length: 32
  text_column: null
  encoding: null
  counts_megabytes: 1024
training:
  per_device_train_batch_size: 64
  gradient_accumulation_steps: 1
  num_train_epochs: 3.0
  max_steps: 12
  max_minutes: null
  learning_rate: 0.0003
  embedding_learning_rate: null
  head_learning_rate: null
  muon_learning_rate: null
  lr_scheduler_type: linear
  warmup_steps: 0.03
  optim: adamw_torch_fused
  weight_decay: 0.0
  adam_beta1: 0.8
  adam_beta2: 0.999
  adam_epsilon: 1.0e-08
  max_grad_norm: 1.0
  freeze_backbone: false
  fit_head: false
  kernels: false
  bf16: true
  fp16: false
  seed: 42
  threads: 2
  ddp_find_unused_parameters: true
