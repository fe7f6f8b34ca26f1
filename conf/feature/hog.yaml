_target_: milbench.plugins.features.hog.HOG
description: The gradient half of stip's descriptor (Laptev et al. 2008)
