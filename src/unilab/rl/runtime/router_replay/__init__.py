"""Router replay: train a mixture of experts on the experts that each token used before."""
