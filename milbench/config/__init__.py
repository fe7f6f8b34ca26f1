"""The available plugins, and the resolved config of a run."""
