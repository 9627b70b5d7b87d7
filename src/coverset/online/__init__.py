"""After deployment: `Stream` follows labels as they come, and `Monitor` watches for drift without them."""
