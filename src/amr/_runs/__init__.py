"""Storing runs, and reading many as one."""
