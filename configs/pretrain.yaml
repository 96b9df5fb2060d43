# The recipe of checkpoints/scorer.ckpt, whose inputs were TNBC and NuInsSeg. See docs/pretraining.md.
seed: 0
width: 0.125
learning_rate: 0.01
weight_decay: 0.05
batch_size: 12
steps_per_epoch: 250
crop_px: 64
generated_share: 0.2
generated_tiles: 400
crowded_share: 0.2
held_out: true
rival_epochs: 3
artefact_epochs: 40
trainer:
  max_epochs: 120
  check_val_every_n_epoch: 10
