# A narrow CNN that trains in minutes on two cores.
learner:
  class_path: qcnet.learn.learners.CNN
  init_args:
    width: 0.125
    mask: all
    optimiser: muon
    learning_rate: 0.005
    warm_rate: 0.5
    batch_size: 32
    crops_per_epoch: 4000
    balanced: true
    stain_scale: 0.4
    stain_shift: 0.1
trainer:
  max_epochs: 8
  check_val_every_n_epoch: 2
strategy:
  class_path: qcnet.active.strategies.Uncertainty
