"""The server and device processes, their protocol, and the learning that they carry."""
