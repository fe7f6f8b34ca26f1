# @package _global_
description: "Ablation: a random selection as large as topped_up"
defaults:
  - override /method: dlmil
method: {dictionary: random, strict_size: false}
