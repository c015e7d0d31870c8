"""Expectation-maximisation and the search for label sizes."""
