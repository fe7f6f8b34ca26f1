# @package _global_
description: "Table 1: bag of words on the HOF half of STIP"
defaults:
  - override /feature: hof
  - override /method: bow
