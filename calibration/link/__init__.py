"""The measured link that calibration and training share: synchronize, send, capture, sound."""
