_target_: milbench.plugins.methods.migraph.MIGraph
description: SVM on a set kernel that counts a clique of similar instances once (Zhou et al. 2009)
grid:
  gamma: [2, 1, 4, 0.5, 8, 16]
  C: [10, 1, 100]
supported_tasks: all
