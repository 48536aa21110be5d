"""Readers of users' task files. No row is dropped, merged or retyped without a message."""
