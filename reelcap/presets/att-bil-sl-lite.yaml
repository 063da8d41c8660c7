# Att-BiL-SL on Inception-v3 alone.
preset: att-bil-sl
features: {backbones: [inception-v3]}
