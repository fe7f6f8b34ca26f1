_target_: milbench.plugins.methods.citation_knn.CitationKNN
description: A vote of a bag's nearest neighbours and its citers (Wang and Zucker 2000)
grid:
  distance: [minimal, average]
  n_references: [2, 3, 1, 5, 7, 9]
supported_tasks: [classification]
