_target_: milbench.plugins.methods.clam.CLAM
description: Attention with a clustering loss on instances; needs PyTorch (Lu et al. 2021)
supported_tasks: all
