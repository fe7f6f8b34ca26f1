"""Built-in features, imported lazily on attribute access."""

from milbench.config.catalog import create_lazy_exports

__getattr__, __dir__ = create_lazy_exports("feature")
