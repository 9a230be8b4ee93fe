"""Line-oriented text, fixed-length records and whole-file records."""
