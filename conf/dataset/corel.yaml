_target_: milbench.plugins.datasets.classic.Corel
description: 2,000 images of 20 classes as bags of segments (Chen, Bi and Wang 2006)
usual: {protocol: kfold}
settings:
  protocol:
    kfold: {n_folds: 10, n_repeats: 10}
  method:
    misvm_instance: {grid: null}
