"""Distillation: a teacher's answers as a student's labels."""
