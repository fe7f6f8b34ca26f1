"""General utilities for files, processes, memory and digests."""
