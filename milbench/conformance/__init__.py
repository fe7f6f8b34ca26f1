"""The conformance suite that `milbench check` runs on a method."""
