"""The one call behind each command."""
