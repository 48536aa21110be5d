# Radford et al. (2018): GPT-1, twelve post-norm layers over 512 tokens.
model:
  model_type: hfp_gpt
  paper_heads: true
  hidden_size: 768
  num_hidden_layers: 12
  max_position_embeddings: 512
  norm_position: post
tokenizer:
  vocab_size: 40478
data:
  max_length: 512
training:
  per_device_train_batch_size: 8
  gradient_accumulation_steps: 8
  num_train_epochs: 100
  learning_rate: 2.5e-4
  lr_scheduler_type: cosine
  weight_decay: 0.01
  warmup_steps: 0.01
