# A sentence encoder's vectors from a small, fast model, for search in your own domain. It needs no labels.
# The rate, batch size and number of epochs follow the student and the corpus unless `training` sets them.
data:
  task: embedding
