"""The command line: the only part of milbench that knows Hydra."""
