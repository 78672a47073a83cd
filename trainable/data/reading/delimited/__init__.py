"""Tables of points in CSV and text files, as scripts and spreadsheets save them."""
