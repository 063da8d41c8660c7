# stc at a size that trains on two cores in minutes.
preset: stc
features: {frames: 4, grid: 2}
text: {keep_punctuation: false}
model:
  standardize: true
  channels: 192
  hidden: 192
  embedding: 96
  attention_width: 48
  channel_attention_width: 8
  dropout: 0.3
  feature_dropout: 0.2
train:
  epochs: 8
  patience: 2
  batch_captions: 128
  captions_per_clip: 5
  min_epoch_steps: 30
  learning_rate: 0.004
  adam_beta2: 0.95
  l2: 0.00001
  averaging: 0.99
search: {length_penalty: 1}
