_target_: milbench.plugins.methods.bow.BoW
description: Histograms of k-means words and a chi-squared SVM (Laptev et al. 2008)
supported_tasks: all
