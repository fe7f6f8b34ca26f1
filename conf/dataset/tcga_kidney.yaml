_target_: milbench.plugins.datasets.tcga.TCGAKidney
description: 905 kidney cancer slides of 3 subtypes, as HIPT features (Chen et al. 2022)
usual: {protocol: kfold}
