"""What every scan is built from: vector instructions, compiling, the one float64 score, and collecting results."""
