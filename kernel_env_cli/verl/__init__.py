"""`kernel-env verl`: the tasks, as the files that verl trains from."""
