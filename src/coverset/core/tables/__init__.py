"""What the columns of a table mean. Files and data frames are both read by this code."""
