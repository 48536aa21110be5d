# Bengio et al. (2003), their MLP9: a 5-gram over whole words, trained by plain SGD.
model:
  model_type: hfp_nnlm
  paper_heads: true
  order: 5
  hidden_size: 30
  intermediate_size: 100
  direct_connections: false
tokenizer:
  kind: word_first
  min_count: 4
  lowercase: false
data:
  max_length: 64
training:
  per_device_train_batch_size: 4
  num_train_epochs: 10
  optim: sgd
  learning_rate: 0.25  # the paper's 0.001 for each word, over a batch of 252
  lr_scheduler_type: constant
  weight_decay: 1.0e-4
  max_grad_norm: 0
