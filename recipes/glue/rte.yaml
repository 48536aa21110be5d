# RTE: does the first text entail the second? Accuracy.
# The rate, batch size and number of epochs follow the backbone and the data unless `training` sets them.
data:
  task: nli
  glue: rte
  pair: true
  max_length: 128
