_target_: milbench.plugins.methods.dlmil.DLMIL
description: Discriminative dictionary, max-pooled RBF embedding and a linear SVM (Roy et al. 2017)
supported_tasks: all
