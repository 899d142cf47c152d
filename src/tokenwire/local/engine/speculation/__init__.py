"""Speculative decoding: guessing the next tokens, so that one step can yield several.

A draft is fed to the model behind a sequence's last token. Each position is then sampled as usual, and the next one
counts only if the sample was the drafted token. So a draft never changes the distribution, whatever it holds. A wider
step takes longer, and this package decides when that pays.
"""
