# The CNN as the scorer teaches it, before and after 300 labels, for `qcnet simulate`.
# Each three seeds hold out a third of the patients in turn.
metric: dice
protocol: held_out
seeds: 6
folds: 3
initial_labels: 0
labels_per_round: [300]
rounds: 1
strategies:
  - class_path: qcnet.active.strategies.Random
learners:
  - class_path: qcnet.learn.learners.Scorer
  - class_path: qcnet.learn.learners.SVM
  - class_path: qcnet.learn.learners.Forest
  - class_path: qcnet.learn.learners.CNN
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
  check_val_every_n_epoch: 10
