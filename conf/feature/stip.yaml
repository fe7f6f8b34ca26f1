_target_: milbench.plugins.features.stip.STIP
description: Harris3D interest points with HOG/HOF descriptors (Laptev et al. 2008)
