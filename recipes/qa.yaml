# The span of a passage that answers a question, as in SQuAD 1.1 and 2.0.
# The rate, batch size and number of epochs follow the backbone and the data unless `training` sets them.
data:
  task: qa
