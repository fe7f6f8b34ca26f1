"""The base class and the trainer of neural networks."""
