"""Saved inputs: what a row is, and how files of rows are read."""
