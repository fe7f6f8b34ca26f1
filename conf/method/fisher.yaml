_target_: milbench.plugins.methods.fisher.Fisher
description: Fisher vectors and a linear SVM, or miFV (Perronnin et al. 2010; Wei et al. 2014)
supported_tasks: all
