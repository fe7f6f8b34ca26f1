_target_: milbench.plugins.methods.nnmil.NNMIL
description: Gated attention on random subsets of the features; needs PyTorch (Luo et al. 2025)
supported_tasks: all
