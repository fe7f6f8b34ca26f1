_target_: milbench.plugins.methods.transmil.TransMIL
description: A transformer over the instances; needs PyTorch (Shao et al. 2021)
supported_tasks: all
