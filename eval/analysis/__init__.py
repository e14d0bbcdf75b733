"""What lies behind a mAP: matching, error types, label mistakes, intervals, comparison and the threshold."""
