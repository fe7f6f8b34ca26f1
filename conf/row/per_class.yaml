# @package _global_
description: "Ablation: k-means on all instances of each class"
defaults:
  - override /method: dlmil
method: {dictionary: per_class, strict_size: false}
