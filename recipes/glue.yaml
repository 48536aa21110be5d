# All nine GLUE tasks, with their average and the leaderboard's submission files.
# The rate, batch size and number of epochs follow the backbone and the data unless `training` sets them.
data:
  glue: all
