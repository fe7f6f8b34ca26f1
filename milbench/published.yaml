# Published accuracies in percent, by source. A score is shown beside a run on a whole dataset that
# matches `requires` of its source and row. A key is a field of result.json or a parameter.

excluded_experiments: [ablation, selection]

sources:
- source: Roy, Banerjee and Murino 2017, Table 1
  protocol: leave-one-subject-out
  requires:
    method: dlmil
    feature: stip
    protocol: loso
    method.strict_size: false
    method.embedding: paper
    method.min_alpha: 0.0001
    method.max_alpha: 0.01
    method.selection_C: 100.0
    method.margin: 1.0
  rows:
    - requires: {method.dictionary: topped_up, n_bags: 599, method.n_words: 400, method.n_rounds: 500}
      scores: {kth: 92.1}
    - requires: {method.dictionary: topped_up, n_bags: 90, method.n_words: 200, method.n_rounds: 300}
      scores: {weizmann: 84.33}
    - requires: {method.dictionary: strict, n_bags: 599, method.n_words: 400, method.n_rounds: 500}
      scores: {kth: 92.1}
    - requires: {method.dictionary: strict, n_bags: 90, method.n_words: 200, method.n_rounds: 300}
      scores: {weizmann: 84.33}

- source: as quoted in Roy, Banerjee and Murino 2017, Table 1
  protocol: protocol not stated
  requires: {}
  rows:
    - {requires: {method: bow, feature: cuboids}, scores: {weizmann: 68.4}}
    - {requires: {method: bow, feature: dense}, scores: {kth: 86.1}}
    - {requires: {method: bow, feature: hog}, scores: {kth: 81.6}}
    - {requires: {method: bow, feature: hof}, scores: {kth: 89.7}}
    - {requires: {method: bow, feature: hog3d}, scores: {kth: 91.8, weizmann: 84.3}}
    - {requires: {method: misvm, feature: stip}, scores: {kth: 72.0, weizmann: 41.2}}
    - {requires: {method: milboost, feature: stip}, scores: {kth: 64.7, weizmann: 35.3}}

- source: Carbonneau et al. 2018, MIL survey, supplementary results, Table 4
  protocol: 10x10-fold
  requires: {protocol: kfold, protocol.n_folds: 10}
  rows:
    - requires: {method: misvm}
      scores: {musk1: 85.1, musk2: 80.5, elephant: 80.3, fox: 61.4, tiger: 82.2}
    - requires: {method: misvm_instance}
      scores: {musk1: 85.5, musk2: 79.9, elephant: 74.8, fox: 62.2, tiger: 72.6}
    - requires: {method: sil}
      scores: {musk1: 85.8, musk2: 80.7, elephant: 73.3, fox: 61.8, tiger: 73.2}
    - requires: {method: miles}
      scores: {musk1: 84.7, musk2: 87.6, elephant: 79.5, fox: 68.2, tiger: 83.4}
    - requires: {method: citation_knn}
      scores: {musk1: 82.9, musk2: 76.0, elephant: 80.9, fox: 61.0, tiger: 79.6}
    - requires: {method: nsk}
      scores: {musk1: 85.2, musk2: 76.8, elephant: 79.0, fox: 57.4, tiger: 74.0}
    - requires: {method: migraph}
      scores: {musk1: 86.4, musk2: 75.0, elephant: 81.1, fox: 61.0, tiger: 75.5}
    - requires: {method: mind}
      scores: {musk1: 90.1, musk2: 92.4, elephant: 86.8, fox: 63.1, tiger: 82.0}
    - requires: {method: milboost}
      scores: {musk1: 56.5, musk2: 61.4, elephant: 75.8, fox: 51.0, tiger: 76.1}
    - requires: {method: bow}
      scores: {musk1: 64.2, musk2: 60.5, elephant: 58.2, fox: 49.6, tiger: 57.7}

- source: as collected in Waqas et al. 2024, Neural Computing and Applications, Table 2
  protocol: 10-fold
  requires: {protocol: kfold, protocol.n_folds: 10}
  rows:
    - requires: {method: pooling}
      scores: {musk1: 83.2, musk2: 85.3, elephant: 80.1, fox: 54.6, tiger: 77.8}
    - requires: {method: vlad}
      scores: {musk1: 87.1, musk2: 87.2, elephant: 85.0, fox: 62.0, tiger: 81.0}
    - requires: {method: fisher}
      scores: {musk1: 90.9, musk2: 88.4, elephant: 85.2, fox: 62.1, tiger: 81.3}

# Scores of other implementations, which get rows of their own. The key is the
# `compute_test_folds_digest` of a run, so they appear only beside the same test folds and targets.
studies:
- source: &hipt Chen et al. 2022, HIPT, CVPR
  protocol: ten splits by slide, from finer features, with some test patients also in training
  metric: auc
  level: bag
  n_folds: 10
  scores:
    "50bf67edf7b8": {HIPT: 0.980, CLAM-SB: 0.973, DSMIL: 0.971}  # kidney subtypes
    "90f984726bc8": {HIPT: 0.874}  # breast, IDC against ILC

- source: *hipt
  protocol: five folds by patient, from finer features, with some patients that these data lack
  metric: c_index
  level: subject
  n_folds: 5
  scores:
    "ea2011dfda58": {HIPT: 0.642, ABMIL: 0.561}  # KIRC
    "4246df86349b": {HIPT: 0.670, ABMIL: 0.671}  # KIRP
    "5347136f0fdc": {HIPT: 0.634, ABMIL: 0.487}  # BRCA
