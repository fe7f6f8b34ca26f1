_target_: milbench.plugins.methods.abmil.ABMIL
description: Gated attention at slide size; needs PyTorch (Ilse et al. 2018)
supported_tasks: all
