"""Plain chains of convolutions, pooling and dense layers, trained and scored without torch.

On a small model, torch spends most of a step outside the arithmetic. Here one compiled loop takes a
device through all its steps while its weights stay in the processor's cache. ``form`` recognizes
such a module, ``plan`` turns it into tables, and ``kernels`` runs them.
"""
