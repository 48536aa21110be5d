# QQP: do the two questions ask the same thing? Accuracy and F1.
# The rate, batch size and number of epochs follow the backbone and the data unless `training` sets them.
data:
  task: classification
  glue: qqp
  pair: true
  max_length: 128
