"""Data, models and training. Nothing here knows about sockets or radios.

A ``Coordinator`` holds one task's model on the server, and a ``Learner`` computes one device's
update. ``settings`` and ``schema`` can be imported without torch.
"""
