"""Recordings and cameras. These need PyAV, which GPU images lack."""
