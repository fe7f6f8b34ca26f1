_target_: milbench.plugins.methods.pooling.Pooling
description: Mean, minimum and maximum of each feature, then an SVM (Gärtner et al. 2002)
grid:
  gamma: [1, 0.5, 2, 0.25, 4]
  C: [10, 1, 100]
supported_tasks: all
