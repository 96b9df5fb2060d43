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
  class_path: qcnet.learn.learners.CNN
  init_args:
    width: 1.0
    mask: null
    optimiser: sgd
    learning_rate: 0.001
    warm_rate: 0.1
    head_only: false
    momentum: 0.985
    batch_size: 100
    crops_per_epoch: null
    balanced: false
    degrees: 45.0
    stain_scale: 0.15
    stain_shift: 0.03
strategy:
  class_path: qcnet.active.strategies.Informative
  init_args:
    shortlist: 5000
trainer:
  max_epochs: 80
  max_steps: -1
  accelerator: auto
  devices: 1
  precision: null
  compile: null
  check_val_every_n_epoch: 4
  limit_train_batches: null
  accumulate_grad_batches: 1
  gradient_clip_val: null
  deterministic: false
audit_share: 0.2
inputs:
- cohort.csv
