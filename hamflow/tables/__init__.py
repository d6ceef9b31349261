"""Reading users' logs and prices, from CSV, Parquet and data frames. Nothing here needs torch."""

from hamflow.tables.log import Log
from hamflow.tables.log_reader import read_log
from hamflow.tables.prices import Prices, read_prices

__all__ = ["Log", "Prices", "read_log", "read_prices"]
