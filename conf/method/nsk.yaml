_target_: milbench.plugins.methods.nsk.NSK
description: SVM on the normalised set kernel (Gärtner et al. 2002)
grid:
  gamma: [2, 1, 4, 0.5, 8, 16]
  C: [10, 1, 100]
supported_tasks: all
