out: study
patch_px: null
mpp: null
gains: null
classes: null
region_field: null
check_alignment: true
workers: null
scheduler: null
seed: 0
learner:
  class_path: qcnet.learn.learners.Scorer
  init_args:
    weights: null
    fine_tune_epochs: 0
    fine_tune_rate: 0.0001
strategy:
  class_path: qcnet.active.strategies.Informative
  init_args:
    shortlist: 5000
trainer:
  max_epochs: 4
  max_steps: -1
  accelerator: auto
  devices: 1
  precision: null
  compile: null
  check_val_every_n_epoch: 1
  limit_train_batches: null
  accumulate_grad_batches: 1
  gradient_clip_val: null
  deterministic: false
audit_share: 0.2
learners:
- class_path: qcnet.learn.learners.Scorer
  init_args:
    weights: null
    fine_tune_epochs: 0
    fine_tune_rate: 0.0001
- class_path: qcnet.learn.learners.SVM
  init_args:
    costs:
    - 0.25
    - 1.0
    - 4.0
    - 16.0
    - 64.0
    - 256.0
    gammas:
    - 0.001
    - 0.004
    - 0.016
    - 0.064
    - 0.256
    folds: 5
- class_path: qcnet.learn.learners.Forest
  init_args:
    trees: 1000
- class_path: qcnet.learn.learners.CNN
  init_args:
    width: 0.0625
    mask: all
    optimiser: muon
    learning_rate: 0.005
    warm_rate: 0.5
    head_only: false
    momentum: 0.985
    batch_size: 32
    crops_per_epoch: 4000
    balanced: true
    degrees: 45.0
    stain_scale: 0.4
    stain_shift: 0.1
strategies:
- class_path: qcnet.active.strategies.Uncertainty
- class_path: qcnet.active.strategies.Random
protocol: held_out
oracle: auto
tie_margin: 0.02
seeds: 3
folds: 3
initial_labels: 100
labels_per_round:
- 100
rounds: 2
target_accuracy: 0.8
stop_at_target: false
inputs:
- cohort.csv
