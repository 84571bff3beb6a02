"""The service's handles on its worker processes: recorders, compilers, runners and the native timer."""
