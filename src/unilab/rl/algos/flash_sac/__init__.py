"""FlashSAC: SAC on weight-normalised residual networks."""
