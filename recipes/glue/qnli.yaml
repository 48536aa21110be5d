# QNLI: does the sentence answer the question? Accuracy.
# The rate, batch size and number of epochs follow the backbone and the data unless `training` sets them.
data:
  task: nli
  glue: qnli
  pair: true
  max_length: 128
