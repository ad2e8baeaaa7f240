"""The sample prices, and the configs that `init` and `demo` write."""

from pathlib import Path

FOLDER = Path(__file__).parent
PRICES = FOLDER / "eu_stock_markets.csv"
