"""The parts of chat.py: a GGUF file, the model in it, its vocabulary, and a default file."""
