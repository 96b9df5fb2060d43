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
port: null
host: 127.0.0.1
refit_every: null
background: null
inputs:
- cohort.csv
