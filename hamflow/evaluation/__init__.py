"""Judging a policy: its returns, the verdict, and its errors against exact answers."""
