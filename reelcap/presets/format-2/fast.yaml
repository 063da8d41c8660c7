model: {common_words: 800}
train: {draws_per_clip: 10, averaging: 0.995, epochs: 16, patience: 4}
search: {beam_width: 10, samples: 128}
