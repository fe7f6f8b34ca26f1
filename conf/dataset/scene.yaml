_target_: milbench.plugins.datasets.miml.Scene
description: 2,000 images with any of 5 labels (Zhou and Zhang 2006)
usual: {protocol: kfold}
