"""Other places to run the chunks of a job than this process."""
