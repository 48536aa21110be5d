# Radford et al. (2019): GPT-2 small, twelve pre-norm layers over 1,024 tokens.
model:
  model_type: hfp_gpt
  paper_heads: true
  hidden_size: 768
  num_hidden_layers: 12
  max_position_embeddings: 1024
  norm_position: pre
tokenizer:
  vocab_size: 50257
  lowercase: false
data:
  max_length: 1024
training:
  per_device_train_batch_size: 4
  gradient_accumulation_steps: 128
  num_train_epochs: 10  # the paper gives neither the epochs nor the rate; these are ours
  learning_rate: 6.0e-4
  lr_scheduler_type: cosine
  weight_decay: 0.1
  adam_beta2: 0.95
  warmup_steps: 0.01
