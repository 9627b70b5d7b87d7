"""The loop over images: threads, processes, Ray and resuming."""
