"""Reading pictures, and finding them in folders."""
