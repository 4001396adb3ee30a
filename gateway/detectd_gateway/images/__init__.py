"""From an uploaded file to what a runner takes."""
