"""Run directories, model files and their migrations."""
