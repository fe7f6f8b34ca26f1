_target_: milbench.plugins.methods.dtfd.DTFD
description: Two tiers of attention over pseudo-bags; needs PyTorch (Zhang et al. 2022)
supported_tasks: all
