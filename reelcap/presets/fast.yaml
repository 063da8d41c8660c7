# The default: CLIP ViT-B/32 and a compact model, sized for two cores.
model: {common_words: 800}
train: {draws_per_clip: 10, averaging: 0.995, epochs: 16, patience: 4}
search: {beam_width: 32, forecast: true}
