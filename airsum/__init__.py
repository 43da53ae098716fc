"""Multi-task federated learning over the air."""
