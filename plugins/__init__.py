"""Built-in datasets, features and methods. Each is an ordinary plugin."""
