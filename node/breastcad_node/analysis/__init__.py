"""From a study's files to its results, and the child process in which that runs."""
