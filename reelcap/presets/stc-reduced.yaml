# stc at a size that trains on two cores in minutes.
preset: stc
features: {frames: 4, grid: 2}
text: {keep_punctuation: false}
model:
  standardize: true
  channels: 128
  hidden: 128
  embedding: 64
  attention_width: 32
  channel_attention_width: 8
  dropout: 0.2
  feature_dropout: 0.2
train:
  epochs: 6
  patience: 2
  batch_captions: 128
  captions_per_clip: 5
  min_epoch_steps: 30
  learning_rate: 0.005
  adam_beta2: 0.95
  l2: 0.00001
  averaging: 0.99
search: {length_penalty: 1}
