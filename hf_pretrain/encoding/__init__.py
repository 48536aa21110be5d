"""From a task's rows to a model's inputs."""
