# The published study: the noise-aware loss against five baselines, on a frozen ConvNeXt-T. Needs data.path.
model: {backbone: convnext_tiny.in12k_ft_in1k, frozen: true, components: 256, head: light, width: 64}
train:
  epochs: 30
  optimiser: muon
  lr: 1e-2
  schedule: one_cycle
  average: 0.1
  use_validation: true
subject: noise_aware
methods: [noise_aware, bm_count, dm_count, bayesian, noisy_cc, generalized]
settings:
  noise_aware: {known_rate: true}  # acts only under dropped points
  bm_count: {lam: 1, beta: 0.3}  # searches on frozen features have chosen weights far below the paper's
  bayesian: {background_ratio: 0.1}
stages: [search, compare, timing]
seeds: 4
noise:
  jitter: [0.05, 0.1]
  drop: [0.2]
search: {trials: 6, finalists: 1, finalist_seeds: 0, lr_span: 2}
timing: {epochs: 5}
claims:
  - {statement: It counts better on clean labels, metric: mae}
  - {statement: It localizes better on clean labels, metric: f1_8px}
  - {statement: It counts better under 10% jitter, metric: mae, noise: {jitter: 0.1}}
  - {statement: It places its count better under 10% jitter, metric: game3, noise: {jitter: 0.1}}
  - {statement: Its placement degrades less under 10% jitter, metric: game3, noise: {jitter: 0.1}, measure: rise}
  - {statement: "Given the rate, it counts better with 20% of the points dropped", metric: mae, noise: {drop: 0.2}}
