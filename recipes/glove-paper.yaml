# Pennington et al. (2014): 300 wide, the 400,000 most frequent words, 100 epochs of AdaGrad.
model:
  model_type: hfp_glove
  paper_heads: true
  hidden_size: 300
  window: 10
  x_max: 100
  alpha: 0.75
tokenizer:
  kind: word_first
  vocab_size: 400000
  min_count: 5
training:
  kernels: true
  num_train_epochs: 100
  learning_rate: 0.05
  lr_scheduler_type: constant
