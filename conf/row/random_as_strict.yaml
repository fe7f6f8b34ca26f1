# @package _global_
description: "Ablation: random, with as many words as strict"
defaults:
  - override /method: dlmil
method: {dictionary: random, strict_size: true}
