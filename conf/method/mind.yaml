_target_: milbench.plugins.methods.mind.MInD
description: Linear SVM on the dissimilarities to the training bags (Cheplygina et al. 2015)
grid:
  C: [10, 100, 1, 1000, 1000000] # the last is a hard margin
  directed: [false, true]
supported_tasks: all
