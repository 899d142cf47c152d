"""How each model family writes calls and reasoning: the table, its parser and its grammars."""
