"""What a function can reach, as digests that stay the same for as long as it does."""
