# Natural language inference: a class for each premise and hypothesis in your own file.
# The rate, batch size and number of epochs follow the backbone and the data unless `training` sets them.
data:
  task: nli
