# A number for each text or pair of texts in your own file.
# The rate, batch size and number of epochs follow the backbone and the data unless `training` sets them.
data:
  task: regression
