_target_: milbench.plugins.methods.linear.Linear
description: A linear SVM, ridge or Cox model of the bag's mean; the fastest baseline
supported_tasks: all
