"""Tables from each kind of file, and from data frames and arrays."""
