"""An emulated bench: crystals, front ends, a channel and a bank around one shared air."""
