"""`front` and `ssd`: a proposal network on an image pyramid, refinement stages for uncertain proposals, and NMS."""
