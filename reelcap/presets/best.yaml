# The strongest recipe.
preset: fast
features: {backbones: [siglip2-b16, clip-b32]}
model: {feature_dropout: 0.5}
