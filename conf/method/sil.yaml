_target_: milbench.plugins.methods.sil.SIL
description: An SVM on instances that take their bag's label (Ray and Craven 2005)
supported_tasks: [classification]
