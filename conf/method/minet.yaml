_target_: milbench.plugins.methods.minet.MINet
description: A network with max or mean pooling; needs PyTorch (Wang et al. 2018)
supported_tasks: all
