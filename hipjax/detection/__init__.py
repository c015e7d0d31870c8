"""Lesion detection on whole films."""
