"""The native format: a folder of immutable segments, and one manifest that names them."""
