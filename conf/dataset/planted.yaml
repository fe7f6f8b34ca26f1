_target_: milbench.plugins.datasets.planted.Planted
description: Generated bags with known witnesses; set the witness rate, bag size and class count
usual: {protocol: kfold}
