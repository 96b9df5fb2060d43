out: study
patch_px: null
mpp: null
gains: null
classes:
- viable
- necrotic
- background
region_field: null
check_alignment: true
workers: null
scheduler: null
seed: 0
learner: null
strategies:
- random
- error
- error_min
- uncertainty
- margin
rules:
  min_samples: 15
  accuracy: 0.92
  uncertainty: 0.08
  certainty: 0.6666666666666666
  max_samples: 500
subsets: 50
images: null
tie_margin: 0.02
inputs:
- cohort.csv
