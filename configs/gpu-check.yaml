# Proves in a minute or two that every method trains on CUDA, on each GPU node.
data: {synthetic: 48}
model: {backbone: small, weights: random, head: light, width: 32}
train: {epochs: 6, lr: 3e-3, batch_size: 8, crop: 64, validate_every: 3}
methods: [bm_count, dm_count, bayesian, pixel, hungarian, noise_aware, noisy_cc, generalized]
stages: [compare, timing]
seeds: 1
timing: {epochs: 2}
resources: {device: cuda, gpu: 1, wait_seconds: 120}
