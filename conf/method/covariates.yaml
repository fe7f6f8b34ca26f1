_target_: milbench.plugins.methods.covariates.Covariates
description: A linear model of dataset.covariates alone; shows what the instances add to them
supported_tasks: all
