_target_: milbench.plugins.datasets.tcga.TCGABRCA
description: Survival in breast carcinoma, on HIPT's five folds
usual: {protocol: split}
