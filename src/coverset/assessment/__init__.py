"""Accuracy, class shares and areas from a random sample of labels, and the drawing of that sample."""
