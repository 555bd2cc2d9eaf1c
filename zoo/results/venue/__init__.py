"""A venue: its site file, and the limits of its places."""
