# @package _global_
description: "Ablation: shared, with as many words as strict"
defaults:
  - override /method: dlmil
method: {dictionary: shared, strict_size: true}
