"""The compiled arithmetic that learners share. It allocates nothing and reads no clock."""
