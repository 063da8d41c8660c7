# The temporal, spatial and channel attention paper, as published.
features: {backbones: [inception-v3], frames: 26, grid: 8, whole_frame: false}
text: {min_count: 4, max_words: 20, keep_punctuation: true}
model:
  order: S-C-T
  standardize: false
  channels: null
  positions: false
  hidden: 1024
  embedding: 512
  attention_width: 512
  channel_attention_width: 256
  dropout: 0
  feature_dropout: 0
train:
  epochs: 30
  patience: 5
  batch_captions: 64
  captions_per_clip: 16
  min_epoch_steps: 1
  learning_rate: 0.001
  adam_beta2: 0.999
  l2: 0.00005
  label_smoothing: 0
  max_gradient_norm: null
  averaging: 0
search: {beam_width: 6, length_penalty: 0}
