"""What a replay answers with: loading recordings and captures, finding a request's answer, and cutting it to pieces."""
