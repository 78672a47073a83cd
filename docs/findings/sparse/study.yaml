# The `sparse` preset's network and training, with every kind of loss, under noise. Needs data.path.
name: sparse
model: {backbone: resnet18.a1_in1k, frozen: true, components: 128, head: light, width: 48, precision: bfloat16}
train: {epochs: 100, lr: 6e-3, crop: 256, schedule: one_cycle, average: 0.1, validate_every: 10, use_validation: true}
subject: noise_aware
methods: [noise_aware, bm_count, dm_count, bayesian, generalized, pixel, hungarian]
settings:
  noise_aware: {known_rate: true}
  bm_count: {lam: 1, beta: 0.3}
  bayesian: {background_ratio: 0.1}
stages: [search, compare]
seeds: 4
noise: {jitter: [0.1], drop: [0.2]}
search: {trials: 6, finalists: 2, finalist_seeds: 1, lr_span: 3}
claims:
  - {statement: It counts better on clean labels, metric: mae}
  - {statement: It counts better under 10% jitter, metric: mae, noise: {jitter: 0.1}}
  - {statement: It places its count better under 10% jitter, metric: game3, noise: {jitter: 0.1}}
  - {statement: Its placement degrades less under 10% jitter, metric: game3, noise: {jitter: 0.1}, measure: rise}
  - {statement: "Given the rate, it counts better with 20% of the points dropped", metric: mae, noise: {drop: 0.2}}
