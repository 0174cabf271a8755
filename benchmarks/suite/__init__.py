"""Default settings on six Gymnasium tasks, beside SBX and Stable-Baselines3, on one core each."""
