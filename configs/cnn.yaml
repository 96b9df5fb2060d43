# The paper's CNN at full width, with its optimiser. It wants a GPU.
learner:
  class_path: qcnet.learn.learners.CNN
  init_args:
    width: 1.0
    optimiser: sgd
    learning_rate: 0.001
    momentum: 0.985
    warm_rate: 0.1
    batch_size: 100
trainer:
  max_epochs: 80
strategy:
  class_path: qcnet.active.strategies.Uncertainty
