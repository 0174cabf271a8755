"""Language models from transformers as GRPO policies, and the text that they train on."""
