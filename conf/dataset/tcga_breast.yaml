_target_: milbench.plugins.datasets.tcga.TCGABreast
description: 875 breast cancer slides as HIPT features; ductal or lobular?
usual: {protocol: kfold}
