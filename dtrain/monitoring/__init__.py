"""What shows a training to its user: the progress bar, metrics, TensorBoard events, the report and the profile."""
