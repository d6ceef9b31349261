"""The steps from a user's tables to a log: records, screening, joining, gaps and ends."""
