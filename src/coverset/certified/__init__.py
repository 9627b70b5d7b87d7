"""Sets that keep their coverage under every fault of a threat."""
