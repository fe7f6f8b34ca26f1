# @package _global_
description: "Table 1: bag of words on spatio-temporal volumes"
defaults:
  - override /feature: cuboids
  - override /method: bow
