# Tissue classification after Homeyer et al. (2011), for `qcnet label` and `qcnet train`.
classes: [viable, necrotic, background]
learner:
  class_path: qcnet.learn.learners.TileForest
  init_args:
    trees: 100
    spectral_mpp: 8.0
    texture_mpp: 2.0
