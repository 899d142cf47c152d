"""How each model family writes calls and reasoning: the table of families, and the parser that reads them."""
