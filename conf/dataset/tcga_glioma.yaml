_target_: milbench.plugins.datasets.tcga.TCGAGlioma
description: Survival of 492 patients with glioma, from 907 slides as HIPT features
usual: {protocol: kfold}
