"""Signal processing: arrays in, arrays out, and no I/O."""
