_target_: milbench.plugins.methods.torchmil.TorchMIL
description: A model of the torchmil package, chosen by method.model; needs PyTorch and torchmil
supported_tasks: [classification]
