# @package _global_
description: The strongest video pipeline, fixed beforehand from the literature
defaults:
  - override /row: best
