"""Looks for calls that are slower than a peer, among seeded random ones of every operator."""
