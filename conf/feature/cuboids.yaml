_target_: milbench.plugins.features.cuboids.Cuboids
description: Gradient cuboids at peaks of periodic motion, with PCA (Dollar et al. 2005; Liu et al. 2008)
