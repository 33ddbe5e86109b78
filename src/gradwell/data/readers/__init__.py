"""Files as datasets, a format each. `files` and `tables` hold what several of them share."""
