# The strongest recipe.
preset: fast
features: {backbones: [siglip2-b16, clip-b32]}
search: {beam_width: 96}
model: {feature_dropout: 0.5}
