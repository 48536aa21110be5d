# MRPC: are the two news sentences paraphrases? Accuracy and F1.
# The rate, batch size and number of epochs follow the backbone and the data unless `training` sets them.
data:
  task: classification
  glue: mrpc
  pair: true
  max_length: 128
