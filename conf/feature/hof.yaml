_target_: milbench.plugins.features.hof.HOF
description: The optical-flow half of stip's descriptor (Laptev et al. 2008)
