"""From a file of any format, depth and number of bands to 8-bit pixels."""
