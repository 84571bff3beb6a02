"""The steps from a compiled candidate to its verdict, in the serving process."""
