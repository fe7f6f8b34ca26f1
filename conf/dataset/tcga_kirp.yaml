_target_: milbench.plugins.datasets.tcga.TCGAKIRP
description: Survival in papillary renal carcinoma, on HIPT's five folds
usual: {protocol: split}
