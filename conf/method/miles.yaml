_target_: milbench.plugins.methods.miles.MILES
description: A 1-norm SVM selects among the training instances (Chen et al. 2006)
grid:
  gamma: [2, 4, 1, 8]
  penalty: [0.05, 0.15, 0.015]
supported_tasks: [classification]
