"""Life after deployment, as pure updates of explicit state."""
