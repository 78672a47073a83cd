# Synthetic crowds and a small network: a search, a comparison under label noise and a timing, with no download.
data: {synthetic: 160}
model: {backbone: small, weights: random, head: light, width: 32}
train:
  epochs: 16
  lr: 4e-3
  batch_size: 8
  crop: 64
  schedule: one_cycle
  validate_every: 4
methods: [bm_count, noise_aware, dm_count, bayesian]
settings:
  bm_count: {beta: 0.3} # the paper's 3 is unstable in so short a run
stages: [search, compare, timing] # add ablation and sensitivity for the paper's other claims
seeds: 5
noise: {jitter: [0.05, 0.2]}
search:
  trials: 4
  metric: game3
  finalists: 1
  finalist_seeds: 0
  lr_span: 2
  space: {bm_count: {beta: [0.03, 1]}}
ablation: {trials: 2, seeds: 3}
sensitivity: {lam: [1, 2, 4], alpha: [0.5], beta: [1], seeds: 3}
timing: {epochs: 8}
