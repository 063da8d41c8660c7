# The default: CLIP ViT-B/32 and a compact model, sized for two cores. Its values are those of the config classes.
{}
