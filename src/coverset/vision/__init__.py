"""Everything that runs a network: inference, noise, training."""
