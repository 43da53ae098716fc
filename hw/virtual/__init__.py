"""Stand-ins for real hardware, on the emulated air, for the real drivers to talk to."""
