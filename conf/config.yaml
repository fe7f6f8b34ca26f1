defaults:
  - _self_
  - dataset: demo
  - feature: null # the dataset's usual one
  - method: dlmil
  - protocol: null # the dataset's usual one
  - row: null
  - experiment: null

seed: 0
metric: null # what is ranked and tested; null is the task's default
level: null # what is scored, bag or subject; null is subject for survival, else bag
name: null # the entry's name in reports; null is the method's
calibrate: false # turn scores into probabilities, learned inside each training fold
sensitivity: null # with two classes, learn the threshold for this sensitivity, such as 0.95
device: auto # for plugins that have this parameter: auto, cpu or cuda
n_jobs: null # maximum processes for clips and folds; null is every core that the job was given
resume: false # skip finished runs and folds whose config, data and code are unchanged
skip_unreadable: false # leave out clips that cannot be read, and record them
allow_shift: false # accept new bags from another encoder, or far outside the training data
output_dir: outputs
cache_dir: null # null is the user's cache directory

model: null # for train: the file to write
shard: 0 # for prepare: which of n_shards parts to extract
n_shards: 1

usual:
  feature: stip # for a dataset of clips that names none
  reference: dlmil # the method that a report compares the others with
