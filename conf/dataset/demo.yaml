_target_: milbench.plugins.datasets.demo.Demo
description: 36 synthetic clips of 6 drawn figures performing 6 actions; needs no download
usual: {feature: stip, protocol: loso}
settings:
  method:
    dlmil: {n_words: 20, n_rounds: 50}
    misvm_instance: {grid: null}
