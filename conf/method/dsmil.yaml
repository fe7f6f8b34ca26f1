_target_: milbench.plugins.methods.dsmil.DSMIL
description: Attention around each class's critical instance; needs PyTorch (Li et al. 2021)
supported_tasks: all
