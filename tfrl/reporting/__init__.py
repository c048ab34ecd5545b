"""Progress, CSV, TensorBoard, plots, video and callbacks."""
