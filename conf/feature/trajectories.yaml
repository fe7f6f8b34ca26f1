_target_: milbench.plugins.features.trajectories.Trajectories
description: Dense trajectories with HOG, HOF and motion boundaries (Wang et al. 2011)
