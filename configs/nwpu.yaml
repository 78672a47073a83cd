# NWPU-Crowd as in the paper: VGG-19, fine-tuned. Needs GPUs and data.path.
data: {max_side: 1920}
model: {backbone: vgg19, weights: hub, head: paper}
train:
  epochs: 1000  # the paper gives no number; DM-Count's code runs 1,000
  lr: 1e-5
  weight_decay: 1e-4
  batch_size: 10
  crop: 384
  enlarge: true
  validate_every: 5
  select: best
methods: [bm_count, dm_count, bayesian, pixel, hungarian]
settings:  # each method as its authors train it
  bm_count: {activation: relu, count_floor: 0}
  dm_count: {activation: relu, count_floor: 0}
  bayesian: {activation: abs, count_floor: 0, train.batch_size: 1}
seeds: 3
noise: {jitter: [0.05]}
search: {trials: 16, parallel: 4}
