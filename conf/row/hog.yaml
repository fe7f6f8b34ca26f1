# @package _global_
description: "Table 1: bag of words on the HOG half of STIP"
defaults:
  - override /feature: hog
  - override /method: bow
