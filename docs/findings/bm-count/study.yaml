# The paper's claims: the `shanghai-a-cpu` preset, reduced to the paper's three methods and its noise level. Needs data.path.
name: bm-count
model: {backbone: resnet18.a1_in1k, frozen: true, components: 128, head: light, width: 48, precision: bfloat16}
train: {epochs: 30, lr: 6e-3, schedule: one_cycle, average: 0.1, use_validation: true}
methods: [bm_count, dm_count, bayesian]
settings:
  bayesian: {background_ratio: 0.1}
seeds: 5
noise: {jitter: [0.05]}
search: {trials: 10, finalists: 2, finalist_seeds: 2, lr_span: 3}
ablation: {trials: 3}
sensitivity: {lam: [0.5, 1, 2, 4], seeds: 3}
timing: {epochs: 10}
