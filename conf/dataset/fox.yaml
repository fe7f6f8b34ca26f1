_target_: milbench.plugins.datasets.classic.Fox
description: 200 images as bags of segments, half with a fox (Andrews et al. 2002)
usual: {protocol: kfold}
settings:
  protocol:
    kfold: {n_folds: 10, n_repeats: 10}
  method:
    misvm: {grid: {kernel: [rbf, linear], C: [1, 10]}}
