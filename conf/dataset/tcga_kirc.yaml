_target_: milbench.plugins.datasets.tcga.TCGAKIRC
description: Survival in clear cell renal carcinoma, on HIPT's five folds
usual: {protocol: split}
