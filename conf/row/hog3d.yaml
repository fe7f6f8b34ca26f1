# @package _global_
description: "Table 1: bag of words on 3D gradients"
defaults:
  - override /feature: hog3d
  - override /method: bow
