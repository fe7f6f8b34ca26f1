# @package _global_
description: "Ablation: the selection, filled up to n_words"
defaults:
  - override /method: dlmil
method: {dictionary: topped_up, strict_size: false}
