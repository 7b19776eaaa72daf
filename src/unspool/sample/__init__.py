"""Samplers: pick anchors, expand them to rows, gather columns, compute targets."""
