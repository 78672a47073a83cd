# ShanghaiTech A on a fine-tuned ConvNeXt-T. Not yet run: its rates are common starting values. Needs a GPU and data.path.
model: {backbone: convnext_tiny.in12k_ft_in1k, head: paper}
train:
  epochs: 500
  optimiser: adamw
  lr: 5e-4
  backbone_lr_factor: 0.1
  weight_decay: 0.05
  clip_norm: 10
  enlarge: true
  augment: {scale: {low: 0.7, high: 1.3}}
  schedule: one_cycle
  average: 0.1
  validate_every: 20
  use_validation: true
subject: noise_aware
methods: [noise_aware, bm_count, dm_count, bayesian]
settings:
  bayesian: {background_ratio: 0.1}
stages: [search, compare, timing]
seeds: 3
noise: {jitter: [0.05]}
search: {trials: 8, parallel: 4, lr_span: 3}
resources: {device: cuda}
