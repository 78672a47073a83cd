# Cells, animals or other sparse objects, on a frozen ResNet-18: minutes on a CPU. Needs data.path.
model: {backbone: resnet18.a1_in1k, frozen: true, components: 128, head: light, width: 48, precision: bfloat16}
train: {epochs: 100, lr: 6e-3, crop: 256, schedule: one_cycle, average: 0.1, validate_every: 10, use_validation: true}
methods: [noise_aware, dm_count, bayesian, hungarian]
settings:
  bayesian: {background_ratio: 0.1}
stages: [search, compare]
seeds: 5
search: {trials: 8, lr_span: 3}
