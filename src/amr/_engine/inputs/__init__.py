"""From a source to map tasks. Files are cut into splits that workers read; what cannot be cut is
read in the caller, as fast as the job takes it, and sent in tasks that are sized by their pace.
"""
