# The default: CLIP ViT-B/32 and a compact model, sized for two cores.
model: {common_words: 800, dropout: 0.3}
train: {draws_per_clip: 10, label_smoothing: 0, averaging: 0.995, epochs: 12}
search: {beam_width: 10, samples: 128}
