"""Learning tasks: everything that depends on the type of the target."""
