"""Certified sets, on arrays of scores from noisy copies of images."""
