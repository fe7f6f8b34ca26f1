_target_: milbench.plugins.methods.misvm_instance.MISVMInstance
description: mi-SVM, an SVM that also chooses the instances' labels (Andrews et al. 2002)
grid:
  C: [1, 10]
supported_tasks: [classification]
