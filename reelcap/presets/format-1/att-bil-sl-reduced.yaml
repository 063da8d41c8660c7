preset: att-bil-sl-lite
features: {frames: 4, grid: 2, whole_frame: false}
text: {min_count: 4, max_words: 20}
model:
  standardize: true
  channels: 128
  hidden: 128
  embedding: 64
  attention_width: 32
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
