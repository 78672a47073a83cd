# ShanghaiTech B as in the paper: VGG-19, fine-tuned. Needs GPUs and data.path.
model: {backbone: vgg19, weights: hub, head: paper}
train:
  epochs: 1000  # the paper gives no number; DM-Count's code runs 1,000
  lr: 1e-5
  weight_decay: 1e-4
  batch_size: 10
  crop: 512
  validate_every: 10
  select: best
methods: [bm_count, dm_count, bayesian, pixel, hungarian]
seeds: 3
noise: {jitter: [0.05]}
search: {trials: 16, parallel: 4}
