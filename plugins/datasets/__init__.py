"""Built-in datasets. Each class is imported from its module on first access."""

from milbench.config.catalog import create_lazy_exports

__getattr__, __dir__ = create_lazy_exports("dataset")
