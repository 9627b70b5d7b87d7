"""Training a classifier or a VAE."""
