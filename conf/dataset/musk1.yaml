_target_: milbench.plugins.datasets.classic.Musk1
description: 92 molecules as bags of conformations (Dietterich et al. 1997)
usual: {protocol: kfold}
settings:
  protocol:
    kfold: {n_folds: 10, n_repeats: 10}
  method:
    misvm: {grid: {kernel: [rbf, linear], C: [1, 10]}}
