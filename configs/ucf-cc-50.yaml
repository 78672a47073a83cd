# UCF_CC_50, which the paper omits, with its ShanghaiTech A set-up. Five-fold cross-validation.
data: {test_share: 0.2, fold: all}
model: {backbone: vgg19, weights: hub, head: paper}
train:
  epochs: 1000  # the paper gives no number; DM-Count's code runs 1,000
  lr: 1e-5
  weight_decay: 1e-4
  batch_size: 10
  crop: 256
  enlarge: true
  validate_every: 5
  select: best
methods: [bm_count, dm_count, bayesian, pixel, hungarian]
settings:  # each method as its authors train it
  bm_count: {activation: relu, count_floor: 0}
  dm_count: {activation: relu, count_floor: 0}
  bayesian:
    {activation: abs, count_floor: 0, train.batch_size: 1, lr: 1e-6, background_ratio: 0.1,
     max_head_side: 40, min_head_fraction: 0.5, fractional_targets: false}
seeds: 3
noise: {jitter: [0.05]}
search: {trials: 16, parallel: 4}
