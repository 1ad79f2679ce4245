"""Bytes, wherever they are: listing paths and URLs, opening them, HTTP, compression, and publishing
finished files all at once. It knows nothing of formats. All of it may block.
"""
