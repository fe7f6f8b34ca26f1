_target_: milbench.plugins.methods.attention.Attention
description: A network with gated attention pooling; needs PyTorch (Ilse et al. 2018)
supported_tasks: all
