# A tag for each word in your own file: entities, slots or parts of speech.
# The rate, batch size and number of epochs follow the backbone and the data unless `training` sets them.
data:
  task: tagging
