"""The worker for embedding and reranking models, which sentence-transformers runs."""
