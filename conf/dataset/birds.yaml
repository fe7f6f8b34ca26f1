_target_: milbench.plugins.datasets.miml.Birds
description: 548 recordings with any of 13 bird species (Briggs, Fern and Raich 2012)
usual: {protocol: kfold}
