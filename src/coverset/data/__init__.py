"""What users bring: tables, images and scenes."""
