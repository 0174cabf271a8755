"""What envs, samples and training state must look like."""
