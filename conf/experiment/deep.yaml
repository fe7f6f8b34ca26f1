# @package _global_
description: The deep methods beside pooling, dlmil and misvm, on a dataset of your choice; needs -m
hydra:
  sweeper:
    params:
      method: abmil,clam,dsmil,transmil,dtfd,minet,nnmil,attention,pooling,dlmil,misvm
