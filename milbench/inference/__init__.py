"""Training a model on a whole dataset, predicting with it and explaining its predictions."""
