"""Drivers for real radios and banks. Each loads its library only when it is opened."""
