_target_: milbench.plugins.features.stipdet.Stipdet
description: HOG/HOF descriptors read from stipdet's text files under feature.root (Laptev et al. 2008)
