# WNLI: does the sentence entail its pronoun's resolution? Accuracy.
# The rate, batch size and number of epochs follow the backbone and the data unless `training` sets them.
data:
  task: nli
  glue: wnli
  pair: true
  max_length: 128
