"""What users see: text, progress and plots."""
