_target_: milbench.plugins.methods.misvm.MISVM
description: MI-SVM, an SVM on each bag's best instance (Andrews et al. 2002)
grid:
  C: [1, 0.1, 0.01]
supported_tasks: [classification]
