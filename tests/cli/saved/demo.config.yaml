out: study
seed: 0
workers: null
