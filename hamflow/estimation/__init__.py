"""What a log alone can tell: a fitted simulator, and a policy's value with an interval."""
