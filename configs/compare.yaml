# The paper's three learners and qcnet's scorer, each against random sampling, for `qcnet simulate`.
# The three seeds hold out a third of the patients each, so every patient is scored once.
metric: dice
protocol: held_out
seeds: 3
folds: 3
initial_labels: 100
labels_per_round: [100]
rounds: 2
target_accuracy: 0.8
strategies:
  - class_path: qcnet.active.strategies.Uncertainty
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
      warm_rate: 0.5
      batch_size: 32
      crops_per_epoch: 4000
      balanced: true
      stain_scale: 0.4
      stain_shift: 0.1
trainer:
  max_epochs: 4
  check_val_every_n_epoch: 1
