# MNLI: entailment, neutral or contradiction? Accuracy on the matched and mismatched dev sets.
# The rate, batch size and number of epochs follow the backbone and the data unless `training` sets them.
data:
  task: nli
  glue: mnli
  pair: true
  max_length: 128
