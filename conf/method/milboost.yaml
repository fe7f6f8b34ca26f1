_target_: milbench.plugins.methods.milboost.MILBoost
description: Boosted trees under a noisy OR (Viola, Platt and Zhang 2005)
supported_tasks: [classification]
