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
checkpoint: null
nuclei: true
choose_per: patch
uncertain_above: 0.67
background: null
learner: null
inputs:
- cohort.csv
