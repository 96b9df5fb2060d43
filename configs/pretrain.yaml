# The recipe of checkpoints/scorer.ckpt, whose input was the TNBC set. See checkpoints/README.md.
patch_px: 256
seed: 0
width: 0.125
learning_rate: 0.01
weight_decay: 0.05
batch_size: 8
steps_per_epoch: 250
crop_px: 96
generated_share: 0.2
generated_tiles: 400
held_out: false
trainer:
  max_epochs: 52
