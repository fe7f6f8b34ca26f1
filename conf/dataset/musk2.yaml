_target_: milbench.plugins.datasets.classic.Musk2
description: 102 molecules as bags of up to 1,044 conformations (Dietterich et al. 1997)
usual: {protocol: kfold}
settings:
  protocol:
    kfold: {n_folds: 10, n_repeats: 10}
  method:
    misvm: {grid: {kernel: [rbf, linear], C: [1, 10]}}
