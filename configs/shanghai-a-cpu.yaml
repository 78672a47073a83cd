# ShanghaiTech A on a frozen ResNet-18 with cached features: a real study on two cores. Needs data.path.
model: {backbone: resnet18.a1_in1k, frozen: true, components: 128, head: light, width: 48, precision: bfloat16}
train:
  epochs: 30
  lr: 6e-3
  batch_size: 10
  crop: 256
  schedule: one_cycle
  average: 0.1
  validate_every: 5
  use_validation: true
methods: [bm_count, dm_count, bayesian, pixel, hungarian, count_only]
settings:
  bayesian: {background_ratio: 0.1}
  pixel: {activation: softplus}
seeds: 5
noise:
  jitter: [0.025, 0.05, 0.1]
  drop: [0.2]
  spurious: [0.2]
search: {trials: 14, finalists: 3, finalist_seeds: 2, lr_span: 3}
ablation: {trials: 4}
sensitivity: {lam: [0.5, 1, 2, 4], alpha: [0.5, 2], beta: [0.3, 3], seeds: 3}
timing: {epochs: 10}
