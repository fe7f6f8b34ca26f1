# @package _global_
description: "Table 1: MI-SVM on STIP"
defaults:
  - override /feature: stip
  - override /method: misvm
