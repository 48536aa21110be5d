# Devlin et al. (2019): BERT-base, uncased, with next-sentence prediction.
model:
  model_type: hfp_bert
  paper_heads: true
  hidden_size: 768
  num_hidden_layers: 12
  max_position_embeddings: 512
  mask_rate: 0.15
  next_sentence: true
tokenizer:
  vocab_size: 30522
data:
  max_length: 128  # as for nine tenths of the paper's steps; continue with --from at 512 for the rest
training:
  per_device_train_batch_size: 32
  gradient_accumulation_steps: 8
  num_train_epochs: 40
  learning_rate: 1.0e-4
  weight_decay: 0.01
  adam_epsilon: 1.0e-6
  warmup_steps: 0.01
