# @package _global_
description: "Table 1: MILBoost on STIP"
defaults:
  - override /feature: stip
  - override /method: milboost
