# A sentence encoder for search in your own domain, with no labels: from the text alone, or from a teacher.
# The rate, batch size and number of epochs follow the model and the corpus unless `training` sets them.
data:
  task: embedding
