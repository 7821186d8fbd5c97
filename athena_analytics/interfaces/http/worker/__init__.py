"""Running the job in a child process, and supervising it from the web process."""
