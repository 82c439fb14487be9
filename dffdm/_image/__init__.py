"""Decoding, encoding and resampling of RGB and YUV images."""
