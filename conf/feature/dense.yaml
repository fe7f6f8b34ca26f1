_target_: milbench.plugins.features.dense.Dense
description: HOG/HOF descriptors on a regular multi-scale grid (Wang et al. 2009)
