"""What becomes of a job's results. Each verb has an output, which takes the last stage's runs from
the engine, and makes of them a `Result`, a stream, files or a live view.
"""
