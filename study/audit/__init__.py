"""`bmcount audit`: out-of-fold predictions, and the files that show which labels disagree with them."""
