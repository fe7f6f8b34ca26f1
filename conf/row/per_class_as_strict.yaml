# @package _global_
description: "Ablation: per_class, with as many words as strict"
defaults:
  - override /method: dlmil
method: {dictionary: per_class, strict_size: true}
