"""The sliding-window SVM detectors: `alexnet`, `hog` and `sift`."""
