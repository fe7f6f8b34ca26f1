# @package _global_
description: "Fisher vectors on dense trajectories"
defaults:
  - override /feature: trajectories
  - override /method: fisher
