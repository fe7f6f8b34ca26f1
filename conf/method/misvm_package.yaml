_target_: milbench.plugins.methods.misvm_package.MISVMPackage
description: Any estimator of the misvm package, which you install yourself (Doran and Ray)
supported_tasks: [classification]
