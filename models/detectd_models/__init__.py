"""Importers, the graph builder and the model repository."""
