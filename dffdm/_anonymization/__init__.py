"""The parts of anonymization that images and video share."""
