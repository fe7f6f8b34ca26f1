"""Feature extraction: the `Feature` base class and the feature cache."""
