"""What both services are built on: the gRPC server, metrics, worker processes and shared work."""
