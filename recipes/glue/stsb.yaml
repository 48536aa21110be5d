# STS-B: how alike are the two sentences, from 0 to 5? Pearson and Spearman correlation.
# The rate, batch size and number of epochs follow the backbone and the data unless `training` sets them.
data:
  task: regression
  glue: stsb
  pair: true
  max_length: 128
