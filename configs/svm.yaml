# The paper's SVM on its 38 features. C and gamma are searched afresh each round.
learner:
  class_path: qcnet.learn.learners.SVM
  init_args:
    costs: [0.25, 1, 4, 16, 64, 256]
    gammas: [0.001, 0.004, 0.016, 0.064, 0.256]
    folds: 5
strategy:
  class_path: qcnet.active.strategies.Uncertainty
