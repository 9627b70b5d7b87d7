"""What coverset writes: archives, sets, maps and state files."""
