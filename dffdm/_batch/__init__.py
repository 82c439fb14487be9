"""Detection over many image files: inputs, outputs, reports and resuming."""
