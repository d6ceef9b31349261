"""Run folders of format version 1, whose agents keep the networks that they were trained with."""

from hamflow.runs.format_1.upgrade import FIRST_FORMS, upgraded

__all__ = ["FIRST_FORMS", "upgraded"]
