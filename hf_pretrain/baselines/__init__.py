"""The models that need no pre-training: TF-IDF features under a linear model, for each kind of task."""
