# SST-2: is the film review positive? Accuracy.
# The rate, batch size and number of epochs follow the backbone and the data unless `training` sets them.
data:
  task: classification
  glue: sst2
  pair: false
  max_length: 128
