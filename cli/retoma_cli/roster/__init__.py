"""`retoma people import`: a spreadsheet of people, and a folder of their photos."""
