"""Derivation of identities, metrics, weights and alerts from the store, without the video."""
