"""The compiled arithmetic that learners share. Nothing here allocates, reads a clock or does I/O."""
