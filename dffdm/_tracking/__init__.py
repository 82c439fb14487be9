"""The parts of `Tracker`: association, smoothing, motion gating and target selection."""
