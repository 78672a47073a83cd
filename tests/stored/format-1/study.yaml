data: {synthetic: 12}
model: {backbone: small, weights: random, frozen: true, components: 8, head: light, width: 8}
train: {epochs: 4, lr: 1e-3, batch_size: 4, crop: 64, validate_every: 2, average: 0.2}
methods: [bm_count]
settings: {bm_count: {beta: 0.3}}
stages: [search, compare, timing]
seeds: 1
search: {trials: 2, finalists: 1}
timing: {epochs: 2}
