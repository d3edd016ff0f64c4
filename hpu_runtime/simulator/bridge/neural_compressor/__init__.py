"""Intel's plugin reads this package's version. Using it to quantize is refused."""
