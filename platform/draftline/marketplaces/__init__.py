"""What OpenRouter and Hugging Face ask of a provider that they list."""
