# Peters et al. (2018): a character CNN under two layers of 4,096 LSTM units, projected to 512 in each direction.
model:
  model_type: hfp_elmo
  paper_heads: true
  hidden_size: 1024
  num_hidden_layers: 2
  cell_size: 4096
  cell_clip: 3
  projection_clip: 3
  skip_connections: true
  dropout: 0.1
  token_input: characters
  max_characters: 50
  character_size: 16
  filters: [[1, 32], [2, 32], [3, 64], [4, 128], [5, 256], [6, 512], [7, 1024]]
  highway_layers: 2
  sampled_softmax: 8192
  unigram_bias: true  # which the sample is drawn by
tokenizer:
  kind: closed
  min_count: 3
  lowercase: false
data:
  max_length: 64  # the paper unrolls 20 steps and carries the state on; this model carries none
training:
  per_device_train_batch_size: 128
  num_train_epochs: 10
  learning_rate: 1.0e-3  # AdamW, in place of the paper's AdaGrad
  warmup_steps: 0.01
  max_grad_norm: 10
