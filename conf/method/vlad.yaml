_target_: milbench.plugins.methods.vlad.VLAD
description: Summed residuals to k-means centres and a linear SVM, or miVLAD (Jegou et al. 2010; Wei et al. 2017)
supported_tasks: all
