# The Att-BiL-SL paper's best model, as published.
features: {backbones: [xception, i3d], frames: 25, grid: 1}
text: {min_count: 1, max_words: 30, keep_punctuation: false}
model:
  order: T
  encoder: bilstm
  standardize: false
  channels: null
  positions: false
  hidden: 512
  embedding: 512
  attention_width: 512
  dropout: 0.5
  feature_dropout: 0
train:
  epochs: 500
  patience: 25
  batch_captions: 64
  captions_per_clip: 16
  min_epoch_steps: 1
  learning_rate: 0.00001
  adam_beta2: 0.999
  l2: 0
  label_smoothing: 0
  max_gradient_norm: null
  averaging: 0
search: {beam_width: 5, length_penalty: 0}
