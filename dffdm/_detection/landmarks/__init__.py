"""Estimates the 68 landmarks, pose, eye openness and mouth openness of a detected face."""
