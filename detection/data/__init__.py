"""Datasets: reading, checking, splitting and batching. Only `generator` imports Keras."""
