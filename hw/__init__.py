"""Radios and phase shifters, real and emulated, behind one set of interfaces."""
