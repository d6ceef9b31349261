"""What algorithms are made of: the options that all have, and groups that some share."""
