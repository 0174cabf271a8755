"""The runner that SAC and FlashSAC share."""
