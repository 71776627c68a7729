"""What `farsync launch` runs in a Ray job, as `python -m farsync.ray`. It needs no PyTorch.

Ray only finds the nodes. `farsync node` supervises the ranks on them, and no tensor goes through
Ray. Only `_region` imports Ray, so all the rest can be tested without it.
"""
