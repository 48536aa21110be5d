# CoLA: is the sentence acceptable English? Matthews correlation.
# The rate, batch size and number of epochs follow the backbone and the data unless `training` sets them.
data:
  task: classification
  glue: cola
  pair: false
  max_length: 128
