"""Finished work, kept for later runs."""
