# @package _global_
description: "Table 1: bag of words on dense HOG/HOF"
defaults:
  - override /feature: dense
  - override /method: bow
