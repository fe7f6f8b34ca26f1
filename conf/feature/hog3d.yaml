_target_: milbench.plugins.features.hog3d.HOG3D
description: 3D gradient orientations on an icosahedron, at Harris3D points (Klaser et al. 2008)
