"""Built-in options, one YAML file each."""
