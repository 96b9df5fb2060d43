# The experiment of Wen et al. (2018), for `qcnet simulate`. It wants a GPU.
# Every training patch starts labelled, and the test patches are the pool.
metric: dice
protocol: paper
initial_labels: null
labels_per_round: [100, 200, 400]
rounds: 16
target_accuracy: 0.9
stop_at_target: true
seeds: 3
folds: 2
learners:
  - class_path: qcnet.learn.learners.SVM
  - class_path: qcnet.learn.learners.Forest
  - class_path: qcnet.learn.learners.CNN
    init_args:
      width: 1.0
strategies:
  - class_path: qcnet.active.strategies.Uncertainty
trainer:
  max_epochs: 80
  check_val_every_n_epoch: 4
