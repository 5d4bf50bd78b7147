"""The stages of a search. Each names all that it reads and writes, and owns its scratch and its tuning."""
