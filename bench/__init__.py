"""tokenwire beside llama-server, on the same GGUF file and threads. Run it with `make bench`."""
