"""A first look at a candidate's source, which refuses plain mistakes before anything is run."""
