# The study of Homeyer et al. (2011), for `qcnet sampling`, with margin sampling beside it.
# A class mask holds each class's position in this list.
classes: [viable, necrotic, background]
strategies: [random, error, error_min, uncertainty, margin]
subsets: 50
rules:
  min_samples: 15
  accuracy: 0.92
  uncertainty: 0.08
