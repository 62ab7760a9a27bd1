"""Prepares images and documents, and uploads each of them once."""
