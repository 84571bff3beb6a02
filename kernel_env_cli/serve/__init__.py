"""`kernel-env serve`: its flags, and putting the services of one process together."""
