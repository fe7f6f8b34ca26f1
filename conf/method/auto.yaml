_target_: milbench.plugins.methods.auto.Auto
description: A vote of up to nine built-in methods, weighted on held-out bags; pick it if unsure
supported_tasks: all
