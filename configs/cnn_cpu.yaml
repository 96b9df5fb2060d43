# A narrow CNN that the scorer teaches first, in minutes on two cores. `taught` measures it.
learner:
  class_path: qcnet.learn.learners.CNN
  init_args:
    width: 0.0625
    mask: all
    optimiser: muon
    learning_rate: 0.005
    warm_rate: 0.1
    batch_size: 32
    crops_per_epoch: 4000
    stain_scale: 0.4
    stain_shift: 0.1
    teacher_epochs: 9
trainer:
  max_epochs: 1
strategy:
  class_path: qcnet.active.strategies.Uncertainty
