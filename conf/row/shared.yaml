# @package _global_
description: "Ablation: one k-means on all instances"
defaults:
  - override /method: dlmil
method: {dictionary: shared, strict_size: false}
