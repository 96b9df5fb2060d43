# The paper's random forest on its 38 features.
learner:
  class_path: qcnet.learn.learners.Forest
  init_args:
    trees: 1000
strategy:
  class_path: qcnet.active.strategies.Uncertainty
